"""The gRPC door's throughput beside the framed door's, with one cipher and clients that do the same work."""
import os
import ssl
import statistics
import tempfile
import time
from pathlib import Path

from figures import report
from harness import Pki, Server, Session
from harness.grpc_client import GrpcConnection
from harness.numbered import source
from harness.wire import tls_context

CIPHER = "ECDHE-ECDSA-AES128-GCM-SHA256"
ROUNDS, ROUND_MS = 7, 700


def connect_frames(server):
    context = tls_context(server.pki.admin)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(CIPHER)
    return server.connect(context=context)


def connect_grpc(server):
    return GrpcConnection(server.address, server.pki.admin, server.pki.DEVICE_NAME)


def loop_seconds(server):
    """The CPU time of the thread that serves connections."""
    return int(Path(f"/proc/{server.pid}/schedstat").read_text().split()[0]) / 1e9


def stream(server, connect, size):
    """Payload bytes a second, by the clock and by the loop's CPU time."""
    with connect(server) as connection:
        session = Session(connection, source(rate=0, paced=True, size=size), pages=2048, sample_duration=ROUND_MS)
        session.start()
        began, busy, events, total = time.monotonic(), loop_seconds(server), 0, 0
        for response in session.fetch():
            # Looking at each record would measure Python.
            if response.plugin_data:
                total = max(total, response.plugin_data[-1].event_total)
                events += len(response.plugin_data)
        seconds, busy = time.monotonic() - began, loop_seconds(server) - busy
        session.destroy()
    assert events >= total > 0, "events were lost"
    return total * size / seconds, total * size / busy


def compare(server, size, **target):
    rounds = [(*stream(server, connect_grpc, size), *stream(server, connect_frames, size)) for _ in range(ROUNDS)]
    grpc, grpc_cpu, frames, frames_cpu = zip(*rounds)
    report(f"payload of {size}-byte records through gRPC", statistics.median(grpc) / 1e6, "MB/s")
    report("  through frames", statistics.median(frames) / 1e6, "MB/s")
    report("  ratio", 100 * statistics.median(a / b for a, b in zip(grpc, frames)), "%", **target)
    report("  by the CPU time of sonded's loop", 100 * statistics.median(a / b for a, b in zip(grpc_cpu, frames_cpu)),
           "%")


def main():
    os.environ["GRPC_SSL_CIPHER_SUITES"] = CIPHER
    with tempfile.TemporaryDirectory() as folder, Server(pki=Pki(folder)) as server:
        compare(server, 4096, at_least=80)
        compare(server, 256)
        time.sleep(0.5)
        report("idle sonded after all this: resident", server.proc_status("VmRSS") * 1024 / 1e6, "MB", at_most=8)


if __name__ == "__main__":
    main()
