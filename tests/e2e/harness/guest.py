"""A device that is Debian's ARM kernel and BusyBox under qemu-system, with ports forwarded on loopback only."""
import collections
import contextlib
import re
import shlex
import shutil
import socket
from pathlib import Path

from .deploy import run
from .programs import ROOT, Process, wait_until

Machine = collections.namedtuple("Machine", "triplet kernel qemu")
MACHINES = {
    # With pointer authentication, by a cipher that is cheap to emulate.
    "arm64": Machine("aarch64-linux-gnu", "linux-image-arm64", ["qemu-system-aarch64", "-cpu", "max,pauth-impdef=on"]),
    "armhf": Machine("arm-linux-gnueabihf", "linux-image-armmp-lpae", ["qemu-system-arm", "-cpu", "cortex-a15"]),
}
PACKAGES = ["busybox-static", "curl", "libc6", "libstdc++6", "musl", "systemd"]
# Each after those that it needs.
MODULES = ["virtio_mmio", "failover", "net_failover", "virtio_net", "inet_diag", "tcp_diag"]
SHELL_PORT, PORTS = 23, (50051, 50052)
GUEST_PATIENCE = 600


def unpack(arch, name, *packages):
    return Path(run(ROOT / "deploy/cross/unpack", arch, name, *packages).strip())


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def make_image(debian, root, with_systemd):
    """Gives the initramfs."""
    left_out = ["boot", "share", "modules", "linux-image-*", "gconv", "etc", "system", "system-generators"]
    left_out += [] if with_systemd else ["systemd"]
    shutil.copytree(debian, root, symlinks=True, ignore=shutil.ignore_patterns(*left_out))
    for folder in ("dev", "etc/systemd/system", "modules", "opt", "proc", "run", "sys", "tmp"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\napp:x:1000:\n")
    (root / "etc/systemd/system/sysinit.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (root / "etc/machine-id").write_text("1" * 32 + "\n")  # A first boot takes minutes.
    for number, name in enumerate(MODULES):
        shutil.copy(next(debian.glob(f"usr/lib/modules/**/{name}.ko")), root / f"modules/{number}.ko")
    shutil.copy(ROOT / "tests/arm/init", root)
    run("sh", "-c", "find . | cpio --quiet -o -H newc -R 0:0 >../initramfs", cwd=root)
    return root.parent / "initramfs"


class Guest:
    def __init__(self, arch, folder, with_systemd):
        machine = MACHINES[arch]
        run(ROOT / "deploy/install-deps", "guest")
        debian = unpack(arch, "guest", machine.kernel, *PACKAGES)
        self.ports = dict(zip((SHELL_PORT, *PORTS), free_ports(1 + len(PORTS))))
        self.console = folder / "console"
        self.console.touch()
        forwards = ",".join(f"hostfwd=tcp:127.0.0.1:{outside}-:{inside}" for inside, outside in self.ports.items())
        image = make_image(debian, folder / "root", with_systemd)
        self.process = Process([
            *machine.qemu, "-machine", "virt", "-smp", "2", "-m", "1G", "-nodefaults", "-display", "none", "-no-reboot",
            "-kernel", next(debian.glob("boot/vmlinuz-*")), "-initrd", image,
            "-append", "console=ttyAMA0 panic=-1 quiet cryptomgr.notests", "-serial", f"file:{self.console}",
            "-netdev", f"user,id=net,restrict=on,{forwards}", "-device", "virtio-net-device,netdev=net"])

    def wait_for_boot(self):
        wait_until(lambda: self.process.poll() is not None or b"the guest is up" in self.console.read_bytes(),
                   "the guest to boot", GUEST_PATIENCE)
        assert self.process.poll() is None, self.console.read_text(errors="replace")

    def start(self, line):
        """A file that is the command's input and output."""
        with socket.create_connection(("127.0.0.1", self.ports[SHELL_PORT]), GUEST_PATIENCE) as link:
            stream = link.makefile("rwb")
        stream.write(f"{line}\n".encode())
        stream.flush()
        return stream

    def run(self, line, data=b"", status=0):
        """Gives the output. A `status` of None accepts any."""
        with self.start(f"({line}) 2>&1; echo \"status $?\"") as stream:
            stream.write(data)
            stream.flush()
            output, actual = re.fullmatch(r"(.*)status (\d+)\n", stream.read().decode(errors="replace"), re.S).groups()
        assert status in (None, int(actual)), f"{line} gave {actual}:\n{output}"
        return output

    def write(self, path, data):
        name = shlex.quote(str(path))
        self.run(f"mkdir -p $(dirname {name}) && rm -f {name} && head -c {len(data)} >{name} && chmod 755 {name}", data)
        return path
