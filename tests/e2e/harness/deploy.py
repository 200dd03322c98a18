"""What the tests of deploy/ share."""
import os
import subprocess
from pathlib import Path

import pytest

from .programs import BUILD, ROOT

# Each test has an empty XDG_CACHE_HOME, and would download everything anew.
os.environ.setdefault("SONDE_CROSS_CACHE", f"{os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}/sonde/cross")

heavy = [pytest.mark.skipif(not os.environ.get("SONDE_TEST_ALL"), reason="is slow and downloads: tests/run --all"),
         pytest.mark.serial, pytest.mark.timeout(1800)]


def is_heavy(test):
    for mark in heavy:
        test = mark(test)
    return test


def run(*argv, **options):
    """Gives the output of a command that must succeed."""
    return subprocess.run([str(word) for word in argv], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def build_bundle(target, *flags):
    return Path(run(ROOT / "deploy/bundle", *flags, target).strip())


def unpack_bundle(bundle, folder):
    run("busybox", "tar", "-xzf", bundle, "-C", folder)
    return Path(folder) / "sonde"


@pytest.fixture(scope="session")
def packed(tmp_path_factory):
    """A bundle of the build under test."""
    bundle = tmp_path_factory.mktemp("bundle") / "own.tar.gz"
    run(ROOT / "deploy/cross/pack", bundle, BUILD)
    return bundle
