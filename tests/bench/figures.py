"""How a benchmark reports: one line for each figure, which tests/bench/run counts."""
import math
import time


def report(what, value, unit="", *, at_least=None, at_most=None):
    """`report("idle memory", 3.1, "MB", at_most=8)`. Without a target, the figure is for information."""
    target = verdict = ""
    if at_least is not None:
        target, verdict = f"at least {at_least:g} {unit}", "met" if value >= at_least else "MISSED"
    elif at_most is not None:
        target, verdict = f"at most {at_most:g} {unit}", "met" if value <= at_most else "MISSED"
    figure = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    print(f"{what:<60} {figure:>11} {unit:<9} {target:<24} {verdict}".rstrip())


def skip(what, reason):
    print(f"{what:<60} skipped ({reason})")


def cpu_seconds(pid):
    return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid() gives.


def percentile(values, percent):
    """By nearest rank, so it is a value that was measured."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100), 1) - 1]
