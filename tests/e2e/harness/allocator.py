"""The test's side of tests/workloads/failing_allocator.c."""
import contextlib
import ctypes
import mmap
import os

from .programs import BUILD

LIBRARY = BUILD / "tests/workloads/libfailing-allocator.so"


class Allocator(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("calls", "fail_from", "fail_until", "failures", "blocks", "bytes")]

    @classmethod
    def create(cls, path):
        """`wrapper` of the result is the command that gives a program this allocator."""
        path.write_bytes(bytes(ctypes.sizeof(cls)))
        with open(path, "r+b") as file:
            allocator = cls.from_buffer(mmap.mmap(file.fileno(), 0))
        allocator.wrapper = [
            "env", f"LD_PRELOAD={LIBRARY}", f"FAILING_ALLOCATOR={path}",
            f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
            "GLIBC_TUNABLES=glibc.pthread.stack_cache_size=0",  # A cached stack keeps a block of its last thread.
        ]
        return allocator

    @contextlib.contextmanager
    def failing(self, after, count):
        """So many allocations succeed, and then `count` of them fail."""
        self.fail_from = self.calls + after
        self.fail_until = self.fail_from + count
        try:
            yield
        finally:
            self.fail_until = 0
