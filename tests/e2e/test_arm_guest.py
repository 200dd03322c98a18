"""The bundles on Debian's ARM kernels, recorded from here over TLS. systemd runs the arm64 server, under its unit."""
import collections
import contextlib
import re
import signal
import time

import pytest

from harness import ROOT, htrace, sonde, start_sonde, wait_until
from harness.analysis import query, report
from harness.deploy import build_bundle, heavy, run
from harness.guest import GUEST_PATIENCE, MACHINES, PORTS, Guest, unpack
from harness.heap import Heap
from harness.samples import decode

pytestmark = heavy

WORKLOADS = ROOT / "tests/workloads"
LIBCS = ["glibc", "musl"]


class Device(Guest):
    """Runs a server from each libc's bundle."""

    def __init__(self, arch, folder, pki):
        self.arch, self.folder, self.pki = arch, folder, pki
        self.bundles = dict(zip(LIBCS, (build_bundle(arch), build_bundle(f"{arch}-musl"))))
        self.sysroot = unpack(arch, "sysroot", *(ROOT / "deploy/cross/libraries").read_text().split())
        super().__init__(arch, folder, with_systemd=arch == "arm64")

    def install(self):
        self.wait_for_boot()
        if self.arch == "arm64":
            wait_until(lambda: "running" in self.run("systemctl is-system-running", status=None), "systemd",
                       GUEST_PATIENCE)
        for libc, port in zip(LIBCS, PORTS):
            home = f"/opt/{libc}/sonde"
            self.run(f"tar -xzf {self.write(f'/opt/{libc}/bundle', self.bundles[libc].read_bytes())} -C /opt/{libc}")
            for file in self.pki.device.iterdir():
                self.write(f"{home}/certs/{file.name}", file.read_bytes())
            self.write(f"{home}/sonded.conf", f"""
                listen: ":{port}" allow_launch: "app" socket: "/run/sonde/{libc}"
                certs: "{home}/certs"
                timeouts {{ handshake: "2m" start: "2m" stop: "2m" }}""".encode())
            if (self.arch, libc) == ("arm64", "glibc"):
                self.write("/etc/systemd/system/sonded.service", (ROOT / "deploy/service/sonded.service").read_bytes())
                self.run(f"cp -a {home}/bin {home}/lib /usr && mkdir /etc/sonde && cp {home}/sonded.conf /etc/sonde")
                self.run("systemctl daemon-reload && systemctl start sonded")
            else:
                self.run(f"mkdir -p /run/sonde && {home}/service start")

    def flags(self, libc="glibc"):
        return ["--device", f"device@127.0.0.1:{self.ports[PORTS[LIBCS.index(libc)]]}", "--certs", self.pki.admin]

    def link_flags(self, library, libc="glibc"):
        build = str(self.bundles[libc]).replace("/sonde-arm", "/arm").removesuffix(".tar.gz")
        return [f"-I{ROOT}/plugins/include", f"-L{build}/plugins", f"-l{library}",
                f"-Wl,-rpath,/opt/{libc}/sonde/lib:/opt/{libc}/sonde/lib/sonde"]

    def build(self, source, *flags, libc="glibc", arch=None):
        """Gives the program's path in the guest."""
        triplet = MACHINES[arch or self.arch].triplet
        program = self.folder / re.sub(r"\W", "", f"{source.stem}_{libc}_{abs(hash(flags)) % 10000}")
        if libc == "musl":
            (libraries,), (loader,) = self.sysroot.glob("usr/lib/*-musl*/"), self.sysroot.glob("usr/lib/ld-musl-*")
            flags += ("-nostdinc", f"-isystem{self.sysroot}/usr/include/{libraries.name}", f"-B{libraries}",
                      "-iwithprefix", "include", f"-idirafter/usr/{triplet}/include", "-static-libgcc",
                      f"-Wl,--dynamic-linker=/lib/{loader.name}", "-Dclosefrom=close")
            flags += ("-mno-outline-atomics",) if self.arch == "arm64" else ()
        run(f"{triplet}-{'g++' if source.suffix == '.cc' else 'gcc'}", "-O2", "-g", "-D_GNU_SOURCE", "-pthread", source,
            "-o", program, *flags, "-lm")
        return self.write(f"/tmp/{program.name}", program.read_bytes())

    def record(self, *words, libc="glibc"):
        self.stdout = sonde("record", *self.flags(libc), "-o", self.folder / "trace", *words,
                            timeout=GUEST_PATIENCE).stdout
        return self.folder / "trace"

    @contextlib.contextmanager
    def recording(self, *words, libc="glibc"):
        out = self.folder / "attached"
        out.unlink(missing_ok=True)
        with start_sonde("record", *self.flags(libc), "-o", out, *words) as recorder:
            wait_until(lambda: recorder.poll() is not None or out.exists() and out.stat().st_size > 1024, "the start",
                       GUEST_PATIENCE)
            assert recorder.poll() is None, recorder.stderr.read()
            yield out
            recorder.send_signal(signal.SIGINT)
            assert recorder.wait(GUEST_PATIENCE) == 0, recorder.stderr.read()


@pytest.fixture(scope="module", params=MACHINES)
def device(request, tmp_path_factory, pki):
    device = Device(request.param, tmp_path_factory.mktemp(request.param), pki)
    with device.process:
        device.install()
        yield device


@pytest.fixture
def arm64(device):
    return device if device.arch == "arm64" else pytest.skip("only for arm64")


def counts(trace):
    return dict(query(trace, "SELECT name, count(dur) FROM callstack GROUP BY name"))


def check_split(device, program):
    def samples_of(trace):
        return [sample for sample in decode(trace.records) if {"sixty", "thirty", "ten"} & set(sample.names)]

    with device.recording("--cpu", "--cpu-event=cpu-clock", "--cpu-hz=199", "--", program, 1000) as out:
        wait_until(lambda: time.sleep(0.5) or len(samples_of(htrace.read_unfinished(out))) >= 200, "samples",
                   GUEST_PATIENCE)
    samples = samples_of(htrace.read(out))
    whole = [sample for sample in samples if sample.is_whole and sample.names.count("descend") == 20]
    assert len(whole) >= 0.98 * len(samples), collections.Counter(str(sample.names) for sample in samples)
    sixty, thirty, ten = (sum(name in sample.names for sample in samples) for name in ("sixty", "thirty", "ten"))
    assert sixty > thirty > ten > 0


def test_the_unit_tests_pass_on_a_real_kernel(device):
    build = device.bundles["glibc"].parent / device.arch
    device.write("/lib/libcmocka.so.0", next(device.sysroot.glob("usr/lib/*/libcmocka.so.0")).read_bytes())
    for name in ("network_plugin", "perf_plugin", "procfs", "unwind"):  # Parts of these skip under qemu-user.
        run("ninja", "-C", build, f"tests/unit/test_{name}")
        assert "SKIPPED" not in device.run(device.write("/tmp/unit", (build / f"tests/unit/test_{name}").read_bytes()))


def test_samples_have_whole_stacks(device):
    flags = ["-mbranch-protection=standard"] if device.arch == "arm64" else []
    check_split(device, device.build(WORKLOADS / "split.c", "-fomit-frame-pointer", *flags))


def test_a_32_bit_program_is_sampled_on_the_64_bit_kernel(arm64):
    check_split(arm64, arm64.build(WORKLOADS / "split.c", "-static", arch="armhf"))


def test_waiting_is_sampled_with_the_kernels_frames(device):
    samples = decode(htrace.read(device.record("--cpu", "--off-cpu", "--", "sleep", 1)).records)
    assert sum(sample.weight for sample in samples if "do_nanosleep" in sample.names) > 0.5e9


def test_scheduling_markers_and_system_calls(device):
    program = device.build(WORKLOADS / "wakeups.c")
    with device.recording("--sched", "--syscalls") as trace:
        pid = device.run(f"{program} /sys/kernel/tracing/trace_marker crowded").split()[1]
    [[start, duration]] = query(trace, "SELECT ts, dur FROM callstack WHERE name = 'crowded'")
    assert duration >= 25e6
    [[running]] = query(trace, f"""SELECT sum(dur) FROM thread_state WHERE tid = {pid} AND state = 'Running'
                                   AND ts + dur > {start} AND ts < {start + duration}""")
    assert running >= 25e6
    assert "sched_setaffinity" in sonde("report", "syscalls", trace, "--format=csv").stdout


@pytest.mark.parametrize("libc", LIBCS)
def test_the_heap_of_a_launched_program(device, libc):
    heap = Heap(device.record("--heap", "--", device.build(WORKLOADS / "heap.c", libc=libc), 5000, 2, libc=libc))
    count, size, leaked, peak = map(int, re.findall(r"\d+", device.stdout))
    assert (heap.total("apply_count", "churn"), heap.total("apply_size", "churn")) == (count, size)
    assert heap.total("release_count", "worker") == count and heap.live("churn") == 0
    assert heap.live("leak_here") == leaked
    assert heap.total("peak_size", "peak_here") == peak


def is_attached(device, pid, bundle):
    """The 3 s that one attempt may take are few under emulation."""
    result = sonde("record", *device.flags(bundle), "--heap", "--pid", pid, "-t", "0.1", cwd=device.folder, status=None,
                   timeout=GUEST_PATIENCE)
    assert result.returncode == 0 or re.search("no safe moment|does not respond", result.stderr), result.stderr
    return result.returncode == 0


@pytest.mark.parametrize("mode, libc, bundle", [
    *((mode, libc, libc) for mode in ("read", "epoll", "poll", "sigsuspend", "threads", "calculate") for libc in LIBCS),
    ("read", "musl", "glibc")])
def test_the_heap_of_a_running_program(arm64, mode, libc, bundle):
    flags = ["-mbranch-protection=standard", "-march=armv8.2-a+sve"] if mode == "calculate" else []
    program = arm64.build(ROOT / "tests/inject/target.c", *flags, libc=libc)
    with arm64.start(f"sh -c 'echo $$; exec {program} {mode}' 2>&1; echo $?") as target:
        pid = int(target.readline())
        assert target.readline() == b"ready\n"
        wait_until(lambda: is_attached(arm64, pid, bundle), "a safe moment", GUEST_PATIENCE)
        with arm64.recording("--heap", "--pid", pid, libc=bundle) as trace:
            if mode in ("read", "epoll", "poll"):
                target.write(b"x")
                target.flush()
            else:
                arm64.run(f"kill -USR1 {pid}")
            assert target.readline() == b"0\n"
    assert [row.apply_size for row in Heap(trace).rows()].count(4321) == 3


@pytest.mark.parametrize("libc", LIBCS)
def test_calls_are_counted(device, libc):
    hooks = device.link_flags("sonde-calls", libc) if libc == "musl" else []
    program = device.build(WORKLOADS / "calls.c", "-finstrument-functions", *hooks, libc=libc)
    assert counts(device.record("--calls", "--", program, 1000, libc=libc)) == {"main": 1, "outer": 1000, "inner": 3000}


@pytest.mark.parametrize("case", ["jump", "signal_jump", "throw"])
def test_calls_that_never_return_end_as_they_do_here(device, case):
    flags = ("-finstrument-functions", "-U_FORTIFY_SOURCE")
    here, outline = device.folder / "here", "SELECT name, depth, dur IS NULL FROM slices ORDER BY ts, depth"
    run("c++", "-O2", "-g", *flags, WORKLOADS / "nesting.cc", "-o", here)
    sonde("record", "--calls", "-o", f"{here}.htrace", "--", here, case)
    there = device.record("--calls", "--", device.build(WORKLOADS / "nesting.cc", *flags), case)
    assert query(there, outline) == query(f"{here}.htrace", outline) != []


@pytest.mark.parametrize("libc", LIBCS)
def test_sections_lie_where_the_clock_says(device, libc):
    program = device.build(WORKLOADS / "sections.c", *device.link_flags("sonde-trace", libc), libc=libc)
    trace = device.record("--sections", "--", program, "states", libc=libc)
    slices = query(trace, "SELECT ts, ts + dur FROM callstack WHERE name IN ('spin', 'sleep') ORDER BY ts")
    for (start, end), line in zip(slices, device.stdout.splitlines(), strict=True):
        before, after = map(int, line.split())
        assert before - 5e6 <= start and start + 5e6 <= end <= after + 5e6


@pytest.fixture
def probed(device):
    return device.build(WORKLOADS / "probed.c", "-Dlibrary_step=sync")


def test_functions_are_probed_where_that_is_safe(device, probed):
    words = ("--probe", "work_*", "--", probed, "calls")
    if device.arch == "arm64":
        assert counts(device.record(*words)) == {"work_batch": 3, "work_leaf": 30}
    else:
        assert "use --calls" in sonde("record", *device.flags(), *words, cwd=device.folder, status=1).stderr


def test_exceptions_pass_through_probed_functions(arm64):
    trace = arm64.record("--probe", "shape_*", "--probe", "doze", "--", arm64.build(WORKLOADS / "thrower.cc"))
    shapes = ("cleanup", "empty", "pointer", "tail", "throw")
    assert counts(trace) == {"doze": 5, **{f"shape_{name}": 10 for name in shapes}}
    assert query(trace, "SELECT max(depth) FROM callstack WHERE name = 'doze'") == [[0]]


def test_writes_are_watched(arm64, probed):
    trace = arm64.record("--watch", "counter", "--", probed, "count")
    assert query(trace, "SELECT count(*) FROM watch_hit WHERE reading != 'initial'") == [[1000]]


def test_requests_of_libcurl(device):
    device.run("mkdir /tmp/site && echo hello >/tmp/site/page && httpd -p 127.0.0.1:80 -h /tmp/site")
    trace = device.record("--http", "--", "curl", "-s", "http://127.0.0.1/page")
    assert query(trace, "SELECT method, status, received_bytes FROM http") == [["GET", 200, 6]]


def test_frame_marks(device):
    source = device.folder / "marks.c"
    source.write_text("#include <sonde/trace.h>\nint main(void) { for (int i = 0; i < 10; i++) SONDE_FRAME(\"a\"); }")
    trace = device.record("--fps", "--", device.build(source, *device.link_flags("sonde-trace")))
    assert [series["frames"] for series in report("frames", trace)["series"]] == [9]


def test_crashes_and_the_kernels_log(device):
    with device.recording("--sysevents", "--log") as trace:
        device.run("echo '<3>said by the test' >/dev/kmsg; sh -c 'kill -SEGV $$'", status=None)
    assert "said by the test" in sonde("report", "log", trace).stdout
    assert "PROCESS_CRASH" in sonde("report", "sysevents", trace).stdout


def test_polled_sources_see_the_device(device):
    with device.recording("--stats", "--", device.build(WORKLOADS / "split.c"), 1000) as trace:
        wait_until(lambda: len(htrace.read_unfinished(trace).named("process-plugin")) > 3, "samples", GUEST_PATIENCE)
    assert query(trace, "SELECT max(cpu_time) > 0, max(rss_kb) > 0 FROM live_process "
                        "WHERE process_name LIKE '%split%'") == [[1, 1]]
    assert query(trace, "SELECT count(*) FROM source WHERE name LIKE '%-plugin' AND delivered AND NOT lost") == [[5]]
    assert {"arm64": "aarch64", "armhf": "armv7l"}[device.arch] in sonde("info", trace).stdout


def test_a_killed_server_comes_back_with_its_recordings(device):
    sonde("record", *device.flags(), "--stats", "--detach", "--name=kept")
    device.run("kill -9 $(pidof sonded)")
    for libc in LIBCS:
        wait_until(lambda: sonde("plugins", *device.flags(libc), status=None).returncode == 0, "a new server",
                   GUEST_PATIENCE)
    assert "kept" in sonde("sessions", *device.flags()).stdout
