"""Seeds that are laid out by hand. Each maker gives names and contents."""
import itertools
import platform
import struct

import hpack

from harness import http2 as h2, pb


def padded(data, unit):
    return data + bytes(-len(data) % unit)


def grpc(scratch):
    def call(stream, path, *messages):
        fields = {":method": "POST", ":scheme": "http", ":authority": "a", ":path": path, "grpc-timeout": "250m",
                  "content-type": "application/grpc+proto", "grpc-encoding": "identity"}
        return (h2.frame(h2.HEADERS, h2.END_HEADERS, stream, hpack.Encoder().encode(fields.items(), huffman=False))
                + h2.frame(h2.DATA, 0, stream, b"".join(map(h2.message, messages)))
                + h2.frame(h2.DATA, h2.END_STREAM, stream))

    def opening(window):
        return b"\7" + h2.frame(h2.SETTINGS, payload=struct.pack(">HI", h2.INITIAL_WINDOW_SIZE, window))

    questions = ({"list_services": "*"}, {"file_containing_symbol": "CpuConfig.pid"}, {"file_by_filename": "cpu.proto"},
                 {"all_extension_numbers_of_type": "CpuConfig"})
    yield "reflect", opening(9999) + call(1, "/R", *(pb.ServerReflectionRequest(**q).SerializeToString()
                                                     for q in questions))
    yield "calls", b"".join([opening(2), call(1, "/E", b"hello"), call(3, "/K", b""), call(5, "/A", b"%\xff"),
                             h2.frame(h2.PING, payload=bytes(8)), h2.frame(h2.RST_STREAM, 0, 3, bytes(4)),
                             h2.frame(h2.WINDOW_UPDATE, 0, 1, b"\0\0\1\0"), call(7, "/other")])


def ftrace_pages(scratch):
    """The events are those of ftrace_pages.c."""
    def event(kind, layout, *values):
        body = padded(struct.pack(f"<HBBi{layout}", kind, 1, 0, 7, *values), 4)
        words = (32 | len(body) // 4,) if len(body) <= 112 else (32, len(body) + 4)
        return struct.pack(f"<{len(words)}I", *words) + body

    def page(*entries, missed=0):
        data = b"".join(entries)
        return padded(struct.pack("<QQ", 100, len(data) | (3 << 30 if missed else 0)) + data + bytes([missed]), 512)

    extend, stamp, discarded = struct.pack("<II", 30, 1), struct.pack("<II", 31, 2), struct.pack("<III", 32 | 29, 8, 0)
    yield "pages", page(
        event(1, "Q120s", 0x20, b"B|7|a\n"), extend, event(2, "16siqi", b"a", 7, 1, 8), discarded,
        event(3, "i16s4xQ", 8, b"b", 0x10000), event(4, "I4s", 4 << 16 | 12, b"c"),
    ) + page(event(5, "4q", 1, 2, 3, 4), stamp, event(6, "i4xQ", 7, 0x120),
             event(7, "IIQ4s2I", 2 << 16 | 12, 4 << 16 | 28, 0x10, b"abc", 1, 2), missed=3)


def ring(scratch):
    """As ring.c reads them. The first records go to the first thread at once, and the others follow one by one."""
    def steps(setup, *records):
        return struct.pack("<Q", setup) + b"".join(
            struct.pack("<QQ", 2 | (i == len(records) - 1), len(data)) + data for i, data in enumerate(records))

    def heap(kind, address, size, tail=b""):
        return struct.pack("<QQQ", next(stamps), address, kind | 1 << 8 | (len(tail) or size) << 24) + padded(tail, 8)

    def mark(kind):
        return struct.pack("<QHHHHq2s6x", next(stamps), kind, 0, 1, 1, 5, b"aa")

    def call(kind, depth):
        return struct.pack("<QIHBB", next(stamps), 0x10 * depth, depth, 0, kind)

    def post(body):
        return struct.pack("<QII", next(stamps), len(body), 0) + padded(body, 8)

    stamps = itertools.count(1000, 10**6)
    for setup in range(4):
        yield f"heap-{setup}", steps(
            setup, heap(7, 0, 0, b"1000-2000 r-xp 00000000 08:01 5 /a") + heap(6, 1, 0, struct.pack("<2Q", 0x1010, 9)),
            heap(1, 0x100, 8) + heap(1, 0x200, 999) + heap(2, 0x100, 0) + heap(3, 0x200, 0),
            heap(4, 0x10000, 0x3000) + heap(5, 0x11000, 0x1000), heap(1, 0x100, 8))
    for setup in 4, 5:
        marks = [*map(mark, (16, *range(1, 10))), struct.pack("<QH6x", next(stamps), 17)]
        yield f"sections-{setup}", steps(setup, b"".join(marks), marks[0])
    module = call(2, 0) + struct.pack("<QQ64s1024s", 0, 1, b"a", b"/a")
    for setup in 6, 7:
        yield f"calls-{setup}", steps(setup, module + call(0, 0) + call(0, 1), call(0, 1) + call(1, 0), call(0x81, 0))
    yield "frames", steps(8, *(post(struct.pack("<QQQ", 1, 5, origin) + b"a" * (not origin))
                               for origin in (0, 0, 1, 1)))
    yield "http", steps(9, *(post(struct.pack("<8Q3I2H8H", *[1] * 8, 1, 200, 0, is_end, 0, *[1] * 7, 0) + b"abcdefg")
                             for is_end in (0, 1, 1)))


def cfi(scratch):
    """As stack.c reads them. The pc is at the start of ARM's code, and near the end of an FDE's."""
    def entry(body):
        return struct.pack("<I", len(body)) + body

    def tables(machine, code=b"", hdr=b"", eh_frame=b"", exidx=b"", extab=b""):
        stack = struct.pack("<8Q", *[0x8020, 0x1011] * 4)
        return bytes([machine]) + b"\n%%\n".join([code, stack, hdr, eh_frame, exidx, extab])

    for machine, sp, link in (0, 7, 16), (1, 31, 30), (2, 13, 14):
        cie = entry(bytes([0, 0, 0, 0, 1, *b"zR\0", 1, 0x78, link, 1, 3, 0x0c, sp, 8, 0x80 | link, 1]))
        # Offsets, a remembered state, a frame pointer, and expressions for the frame and for a register.
        program = bytes([0x44, 0x0e, 16, 0x86, 2, 0x0a, 0x44, 0x0d, 6, 0x48, 0x0b, 0x48, 0x0f, 3, 0x70 + sp, 8, 6,
                         0x10, 6, 2, 0x70 + sp, 0, 0x48,
                         0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22])
        fde = entry(struct.pack("<IIIB", len(cie) + 4, 0x1000, 48, 0) + program)
        hdr = struct.pack("<4BIii", 1, 0xff, 3, 0x3b, 1, -0x2000, 0x1000 + len(cie))
        yield f"eh_frame-{machine}", tables(machine + 3 * 40, hdr=hdr, eh_frame=cie + fde)
    exidx = struct.pack("<6I", -0x4000 & 0x7fffffff, 0x8001a8b0, -0x3ff8 & 0x7fffffff, 0xff4, -0x3ff0 & 0x7fffffff, 1)
    extab = struct.pack("<3I", 0x81019b40, 0x8480b0b0, 0)
    arm = struct.pack("<6I", 0xe92d4010, 0xe24dd008, 0xebfffffc, 0xe28dd008, 0xe8bd8010, 0xe12fff1e)
    thumb = struct.pack("<12H", 0xb510, 0xb082, 0xf7ff, 0xfffc, 0xd000, 0xe92d, 0x4ff0,
                        0xe8bd, 0x4ff0, 0xb002, 0xbd10, 0x4770)
    for name, code in ("arm", arm), ("thumb", thumb):
        yield name, tables(2, code * 2, exidx=exidx, extab=extab)


def procfs(scratch):
    def files(n):
        stat = f"7 (a) R (b) S 1 1 1 0 -1 0 0 0 0 0 {n} {n} 0 0 20 0 1 0 1 4096 1"
        cpu = f"{n} 0 {n} {n}0 1 0 0 0 0 0"
        process = {"7/stat": stat, "7/status": "Name:\ta\nUid:\t0\t0\t0\t0\nVmRSS:\t4 kB\nVmSize:\t8 kB",
                   "7/cmdline": "a"}
        smaps = f"1000-2000 rw-p 00000000 00:00 0 [heap]\nSize: 4 kB\nRss: {n} kB\nPss: {n} kB\nPrivate_Dirty: 1 kB\n"
        drm = (f"drm-driver:\ta\ndrm-client-id:\t1\ndrm-engine-b:\t{n} ns\ndrm-engine-capacity-b:\t2\n"
               f"drm-cycles-c:\t{n}\ndrm-total-cycles-c:\t{n}0\ndrm-maxfreq-c:\t1 MHz\ndrm-resident-d:\t{n} KiB")
        battery = {"type": "Battery", "status": "Discharging", "capacity": n, "voltage_now": n, "current_now": -n,
                   "charge_now": n, "energy_now": n}
        sensors = {**{f"power_supply/a/{name}": text for name, text in battery.items()},
                   "powercap/intel-rapl:0/name": "package-0", "powercap/intel-rapl:0/energy_uj": n,
                   "powercap/intel-rapl:0/max_energy_range_uj": 9,
                   "thermal/thermal_zone0/type": "a", "thermal/thermal_zone0/temp": n, "hwmon/hwmon0/name": "a",
                   "hwmon/hwmon0/in0_input": n, "hwmon/hwmon0/power1_input": n, "hwmon/hwmon0/energy1_input": n}
        return {
            "cpu": {**process, "7/task/7/stat": stat, "stat": f"cpu  {cpu}\ncpu0 {cpu}\nctxt 7"},
            "diskio": {"vmstat": f"pgpgin {n}\npgpgout {n}", "uptime": f"{n}.50 3.00", "stat": f"cpu  {cpu}",
                       "diskstats": f" 8 0 sda {n} 0 {n}0 0 {n} 0 {n}0 0 0 {n} 0 5 0 50 0 2 8"},
            "memory": {**process, "meminfo": "MemTotal: 9 kB\nActive(anon): 2 kB", "vmstat": "pswpout 1",
                       "7/smaps": smaps * 2, "7/oom_score_adj": "-900"},
            "network": {"net/dev": f"Inter-|\n face |\n  eth0:{n} 2 0 0 0 0 0 0 {n}00 3 0 0 0 0 0 0"},
            "process": {**process, "stat": f"cpu  {cpu}", "7/io": f"rchar: {n}\nread_bytes: {n}",
                        "7/smaps_rollup": smaps},
            "gpu": {**process, "7/fdinfo/3": drm, "/drm/card0/device/gpu_busy_percent": n,
                    "/devfreq/a.gpu/cur_freq": n, "/devfreq/a.gpu/load": f"{n}@{n}Hz"},
            "xpower": {**process, "stat": f"cpu  {cpu}", **{f"/{path}": text for path, text in sensors.items()}},
        }

    for plugin in files(1):
        parts = [f"{plugin}-plugin"]
        for n in 1, 2:
            parts += [f"{'sys/class' if path[0] == '/' else 'proc/'}{path}\n{text}\n"
                      for path, text in files(n)[plugin].items()] + ["sample"]
        yield plugin, "\n%%\n".join(parts).encode()


def messages(scratch):
    def connector(what, *values):
        return bytes(36) + struct.pack(f"<IIQ{len(values)}i", what, 0, 5, *values)

    def netlink(kind, body):
        return struct.pack("<IH10x", 16 + len(body), kind) + body

    fork, execute, uid, comm, leave = 1, 2, 4, 0x200, 0x80000000
    tcp_socket = netlink(20, struct.pack("<68xIHH", 9, 4 + 232, 2) + b"\10" * 232) + netlink(3, bytes(4))
    readers = {
        "connector": [connector(fork, 1, 1, 7, 7), connector(fork, 1, 1, 8, 7), connector(execute, 7, 7),
                      connector(uid, 7, 7, 1, 1), connector(comm, 7, 7, 97), connector(leave, 7, 7, 11, 17)],
        "uevent": [b"add@/a\0ACTION=add\0DEVPATH=/a\0SUBSYSTEM=usb\0DEVNAME=b\0"],
        "kmsg": [b"4,1,5,-,caller=T7;WARNING: a\n DEVICE=b\n", b"4,3,6,-;---[ end trace 0 ]---\n",
                 b"3,4,7,-;Out of memory: Killed process 7 (a) total-vm:1kB, anon-rss:1kB, UID:0\n"],
        "log": [b"a\t\33[1;31mb\r\nc", b"", b"d\n\xff"],
        "sock_diag": [tcp_socket, tcp_socket],
    }
    for name, parts in readers.items():
        yield name, b"\n%%\n".join([name.encode(), *parts])


def perf_ring(scratch):
    def record(kind, *words, misc=2):
        return struct.pack(f"<IHH{len(words)}Q", kind, misc, 8 + 8 * len(words), *words)

    def other(kind, *words, misc=2):
        return record(kind, *words, task, next(times), event, misc=misc)

    event, task, child, user, kernel, times = 7, 7 << 32 | 7, 7 << 32 | 8, 2**64 - 512, 2**64 - 128, itertools.count(5)
    name, path = int.from_bytes(b"a", "little"), int.from_bytes(b"//anon", "little")
    chain = 5, kernel, 2**64 - 99, user, 0x1030, 0x1020
    registers = {"x86_64": 17, "aarch64": 33}.get(platform.machine(), 16)
    tails = {"dwarf": (2, *[0x1030] * registers, 16, 0x1020, 0, 16), "fp": (), "lbr": (1, 0x1020, 0, 0)}
    for choice, (graph, tail) in enumerate(tails.items()):
        sample = record(9, event, 0x1030, task, 8, *chain, *tail)
        records = [other(3, task, name, misc=0x2002), other(10, task, 0x1000, 0x1000, 0, 0, 0, 0, 5, path), sample,
                   other(14), other(7, child, child, 0), other(2, event, 3), other(5, 0, event, event),
                   other(6, 0, event, event), other(13, 1), sample, other(4, task, task, 0)]
        for suffix, flags in ("", 16), ("-off-cpu", 4 | 8):
            yield graph + suffix, struct.pack("<Q", choice | flags) + b"".join(records)


def rpc(scratch):
    """As rpc.c reads them."""
    def call(method, manner=0, **fields):
        body = getattr(pb, f"{method}Request")(**fields).SerializeToString()
        head = (1 + service.methods_by_name[method].index | manner) << 3 | 2, len(body)
        return b"".join(bytes([number & 127 | 128, number >> 7]) for number in head) + body

    def session(**config):
        plugins = [{"name": f"{name}-plugin", "sample_interval": 1, "clock": "boottime"} for name in ("cpu", "memory")]
        config = {"buffers": [{"pages": 1}], "labels": [{"key": "a", "value": "b"}], **config}
        return (call("CreateSession", session_config=config, plugin_configs=plugins, token=5)
                + call("StartSession", session_id=1))

    service, hurries = pb.FetchDataRequest.DESCRIPTOR.file.services_by_name["IProfilerService"], 32
    stop, cursors = call("StopSession", session_id=1), [{"source": "cpu-plugin", "sequence": 1}]
    yield "online", b"".join([
        session(session_mode="ONLINE", keep_alive_time=1000), call("SubscribeProfilerEvt", session_id=1),
        call("FetchData", session_id=1, acknowledged=True), call("AcknowledgeData", session_id=1, cursors=cursors),
        call("PauseSession", session_id=1, paused=True), call("KeepSession", session_id=1), call("ListSessions"), stop,
        call("FetchData", session_id=1, cursors=cursors), call("StartSession", hurries, session_id=1),
        call("DestroySession", session_id=1)])
    yield "offline", b"".join([
        session(name="a", split_file=True, split_file_max_size_mb=1), stop, call("ListRecordings"),
        call("ReadRecording", name="a", size=9), call("ListHistory"), call("RemoveRecording", name="a")])
    yield "flight", session(name="a", flight_recorder={"before_ms": 1}) + call("SaveSnapshot", session_id=1) + stop
    yield "device", b"".join([
        call("GetCapabilities"), call("DescribeDevice"), call("ProbeDevice"), call("RevokeClients", serials=["0a"]),
        call("AcquireLease", token="a" * 32, job="b", period_ms=5000), call("GetLease"),
        call("ReleaseLease", token="a" * 32)])


def perf_data():
    """What perf cannot record on any machine: branches, an allocator's probes, and hiperf's tables."""
    def event(kind, layout, *values):
        body = struct.pack(f"<{layout}", *values)
        return struct.pack("<IHH", kind, 2, 8 + len(body)) + body

    def attr(kind, fields, branches=0):
        return struct.pack("<IIQQQ40xQ", kind, 80, 0, 1000, ip_tid_time | fields, branches)

    def sample(layout, *values):
        return event(9, f"QIIQ{layout}", 0x1300, 7, 7, next(times), *values)

    def text(content):
        return struct.pack("<I", len(content)) + content

    ip_tid_time, chain, raw, branch_stack, times = 7, 1 << 5, 1 << 10, 1 << 11, itertools.count(50)
    pipe, mapping = b"PERFILE2" + struct.pack("<Q", 16), event(1, "IIQQQ8s", 7, 7, 0x1000, 0x1000, 0, b"/a")
    yield "branches", b"".join([pipe, event(64, "80s", attr(0, branch_stack, 1 << 11)), mapping, event(2, "QQ", 0, 5),
                                sample("7Q", 2, 0x1210, 0x12f0, 0, 0x1110, 0x1200, 0)])

    # A hit has the fields for which it is long enough.
    formats = b"\nID: 0\n" + b"".join(b"field:u64 %s; offset:%d; size:4;\n" % (name, 4 * index) for index, name
                                      in enumerate([b"released_id", b"obtained_id", b"requested_amount"]))
    yield "probes", b"".join([pipe, event(64, "80s", attr(2, raw)), event(66, "I4x", len(formats)), formats, mapping,
                              *(sample("4I", size, 8, 8, 5) for size in (12, 8, 12, 12, 8, 8, 4))])

    records = mapping + sample("QQ", 0, 2 << 23 | 1) + sample("3Q", 2, 0x1300, 0x1010)
    symbols = struct.pack("<I", 1) + text(b"/a") + bytes(20) + text(b"01") + struct.pack("<IQI", 1, 0, 999) + text(b"f")
    stacks = struct.pack("<4IIQIQ", 1, 7, 9, 2, 1, 2 << 40 | 0x1010, 2, 0x1020)
    end = 200 + len(records)
    yield "hiperf", b"".join([
        b"PERFILE2", struct.pack("<6Q16x24xQ", 104, 96, 104, 96, 200, len(records), 1 | 1 << 5), attr(1, chain),
        bytes(16), records, struct.pack("<4Q", end + 32, len(symbols), end + 32 + len(symbols), len(stacks)), symbols,
        stacks])


MAKERS = (cfi, ftrace_pages, grpc, messages, perf_ring, procfs, ring, rpc)
