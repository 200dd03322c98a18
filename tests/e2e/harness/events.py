"""What the tests of system events and of logs share."""
import contextlib
import signal

from .programs import PATIENCE, start_sonde


class KernelLog:
    """A fixture tree whose /dev/kmsg is a file, in the format of the kernel's ABI document. It has one old message."""

    def __init__(self, root):
        self.root, self.path, self.number = root, root / "dev/kmsg", 0
        self.path.parent.mkdir(parents=True)
        (root / "proc").mkdir()
        self.say(3, "from before the recording")

    def say(self, priority, *texts):
        with self.path.open("a") as log:
            for text in texts:
                self.number += 1
                log.write(f"{priority},{self.number},1000,-;{text}\n SUBSYSTEM=test\n")


@contextlib.contextmanager
def recording(trace, *flags, **options):
    """`sonde record` has started when the block begins, and is stopped at its end."""
    with start_sonde("record", "-o", trace, *flags, **options) as process:
        said = ""
        while "Ctrl-C stops" not in said:
            line = process.stderr.readline()
            assert line, said
            said += line
        yield process
        process.send_signal(signal.SIGINT)
        _, rest = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, said + rest
