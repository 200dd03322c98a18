"""Builds programs that are timed from inside: with sonde/trace.h, or with -finstrument-functions."""
import subprocess

from .programs import BUILD, ROOT

LIBRARIES = BUILD / "plugins"
TRACE_FLAGS = (f"-I{ROOT}/plugins/include", f"-L{LIBRARIES}", "-lsonde-trace", f"-Wl,-rpath,{LIBRARIES}")


def build(output, source, *flags, compiler=None):
    """`source` counts from the top of the tree. Gives `output`."""
    compiler = compiler or ("c++" if str(source).endswith(".cc") else "cc")
    subprocess.run([compiler, "-O2", "-g", "-D_GNU_SOURCE", "-Wall", "-Werror", "-pthread", ROOT / source, "-o", output,
                    *flags], check=True)
    return output
