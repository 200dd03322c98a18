"""The Debian packages, installed over a copy-on-write view of this machine in which the checkout is hidden."""
import subprocess

import pytest

from harness import ROOT
from harness.deploy import heavy, run
from harness.programs import Process

pytestmark = heavy

PRIVATE_MACHINE = """
    for folder in etc usr var; do
        mkdir $folder $folder.work
        mount -t overlay none -o lowerdir=/$folder,upperdir=$PWD/$folder,workdir=$PWD/$folder.work /$folder
    done
    mount -t tmpfs none /run
    mount -t tmpfs none "$0"
    ip link set lo up
    echo ready
    exec cat
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a script on a machine that has the packages."""
    if run("id", "-u") != "0\n":
        pytest.skip("needs root")
    folder = tmp_path_factory.mktemp("packages")
    run(ROOT / "deploy/install-deps", "package-test")
    run("cp", *run(ROOT / "deploy/build-packages").splitlines(), ROOT / "deploy/demo/demo.c", folder)
    with Process(["unshare", "--mount", "--net", "sh", "-ec", PRIVATE_MACHINE, ROOT], cwd=folder, stdin=subprocess.PIPE,
                 stdout=subprocess.PIPE) as machine:
        if machine.stdout.readline() != b"ready\n":
            pytest.skip("needs namespaces and overlayfs")

        def shell(script):
            return run("nsenter", f"--target={machine.pid}", "--mount", "--net", "--wd", "bash", "-ec", script,
                       env={"PATH": "/usr/sbin:/usr/bin", "HOME": str(folder)})

        shell(f"test ! -e {ROOT}/meson.build; dpkg --no-triggers --install *.deb; ldconfig")
        shell("cc -g -pthread demo.c -o demo")
        yield shell


def test_the_main_job_runs_over_tls_with_the_packaged_config(shell):
    said = shell("""
        sonde certs init ca; sonde certs client ca me --role admin -o me; sonde certs device ca box -o /etc/sonde/certs
        sed -i -E 's/^# (listen|certs):/\\1:/' /etc/sonde/sonded.conf
        $(sed -n 's/^ExecStart=//p' /lib/systemd/system/sonded.service) --allow-launch root 2>log &
        trap "kill $!; wait" EXIT
        until grep -q ready log; do kill -0 $!; sleep 0.1; done
        sonde record --device box@127.0.0.1 --certs me --stats --cpu --heap -- $PWD/demo 2
        sonde export sonde.htrace --format folded --metric samples; echo ---
        sonde export sonde.htrace --format folded --metric leaked
        sonde export sonde.htrace --format html -o page.html""")
    assert [";main;" in stacks for stacks in said.split("---")] == [True, True]


def test_a_musl_program_takes_the_hardened_libraries(shell):
    assert "main 1234" in shell("""
        echo 'void *malloc(unsigned long); int main(void) { return !malloc(1234); }' | musl-gcc -xc - -o small
        sonde record --heap -o small.htrace -- ./small; sonde export small.htrace --format folded --metric leaked""")
    assert shell("nm -Du /usr/lib/*/sonde/libsonde-heap-musl.so | grep _chk@ || true") == ""


def test_programs_build_against_the_development_package(shell):
    assert int(shell("""
        echo '#include <sonde/sonde.h>
              int main(void) { sonde_error_destroy(0); }' | cc -xc - $(pkg-config --cflags --libs sonde) && ./a.out
        cc /usr/share/sonde/examples/game.c $(pkg-config --cflags --libs sonde-trace) -o game
        sonde record --sections -o game.htrace -- ./game >/dev/null
        sonde sql game.htrace --format csv 'SELECT count(*) FROM callstack' | tail -n 1""")) > 0


def test_the_unit_is_sound_and_waits_to_be_enabled(shell):
    assert shell("systemd-analyze verify /lib/systemd/system/sonded.service 2>&1") == ""
    assert shell("find /etc/systemd -name sonded.service") == ""


def test_man_pages_and_completion_are_in_place(shell):
    assert shell("for page in /usr/share/man/man?/sonde*; do man --warnings -l $page 2>&1 >/dev/null; done") == ""
    assert "--heap-sample" in shell("man sonde record") and "--allow-launch" in shell("man sonded")
    shell("cd /usr/share; ls bash-completion/completions/sonde{,d} zsh/vendor-completions/_sonde{,d}")
