"""Fixtures for all end-to-end tests. The tools behind them are in harness/."""
import contextlib
import os
import tempfile

import pytest

pytest.register_assert_rewrite("harness")

from harness import SANITIZER, Nobody, Pki, Server  # noqa: E402
from harness.deploy import packed  # noqa: E402, F401
from harness.faults import Rig  # noqa: E402
from harness.ssh import sshd  # noqa: E402, F401


def pytest_addoption(parser):
    parser.addoption("--phase", choices=("parallel", "serial"), help="only the tests without, or with, the mark serial")


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if marked("both_doors") and not marked("frames_only") and "door" in metafunc.fixturenames:
        metafunc.parametrize("door", ["frames", "grpc"])


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        phase = "serial" if item.get_closest_marker("serial") else "parallel"
        return config.getoption("phase") in (None, phase) and (SANITIZER != "thread"
                                                               or item.get_closest_marker("threaded"))

    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def private_environment(monkeypatch):
    """Keeps the user's own devices, certificates and servers out of reach."""
    for name in ("SONDE_DEVICE", "SONDE_CERTS", "SONDE_INVENTORY", "SONDE_CA", "SONDE_LEASE", "SONDE_LEASE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    with tempfile.TemporaryDirectory(prefix="sonde-xdg-") as folder:
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME"):
            os.mkdir(f"{folder}/{name}", 0o700)
            monkeypatch.setenv(name, f"{folder}/{name}")
        yield


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    """Shared by many tests: to revoke a client, issue one of your own."""
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture
def door():
    return "frames"


@pytest.fixture
def start_server(pki, door):
    """Makes Servers that end with the test. `pki=None` gives one without TCP."""
    with contextlib.ExitStack() as stack:
        def start(*flags, **options):
            server = stack.enter_context(Server(*flags, **{"pki": pki, "door": door, **options}))
            stack.callback(lambda: print(server.log))  # Shown if the test fails.
            return server

        yield start


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def launcher(start_server):
    """A server that launches commands, as this user."""
    return start_server("--allow-launch", os.geteuid())


@pytest.fixture
def root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def nobody(root):
    with Nobody() as user:
        yield user


@pytest.fixture
def start_rig(request, tmp_path, pki):
    """Makes a faults.Rig that ends with the test, and whose chance is that test's own."""
    with contextlib.ExitStack() as stack:
        def start(*flags, **options):
            return stack.enter_context(Rig(tmp_path, request.node.name, *flags, pki=pki, **options))

        yield start


@pytest.fixture
def rig(start_rig):
    return start_rig()
