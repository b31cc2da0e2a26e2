"""Compiles each folder of C under src/traincast/native into one shared library.

After editing C in a checkout, `python hatch_build.py [FOLDER...]` rebuilds it in place.
A wheel goes without the libraries if they do not compile, unless TRAINCAST_WHEEL is `native`.
If that is `pure`, they are not tried.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).parent / "src" / "traincast" / "native"
FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Wno-unused-parameter", "-D_GNU_SOURCE", "-fPIC", "-shared"]
UNWINDING = ["-fasynchronous-unwind-tables", "-Wl,--eh-frame-hdr"]  # torch's exceptions pass through our frames
LINK = ["-Wl,-Bsymbolic", "-ldl", "-lpthread"]
# Under the driver's own name, the stand-in is what the loader returns to anyone who asks for the driver.
SONAMES = {"cuda": "libcuda.so.1", "nvml": "libnvidia-ml.so.1"}


def compile_library(name: str) -> None:
    target = NATIVE / "lib" / f"lib{name}.so"
    target.parent.mkdir(exist_ok=True)
    partial = target.with_suffix(f".{os.getpid()}")  # a running process keeps the file that it mapped
    sources = sorted((NATIVE / name).glob("*.c"))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    soname = f"-Wl,-soname,{SONAMES.get(name, target.name)}"
    subprocess.run([*compiler, *FLAGS, *UNWINDING, *sources, "-o", partial, soname, *LINK], check=True)
    partial.replace(target)


def library_names() -> list[str]:
    return sorted({source.parent.name for source in NATIVE.glob("*/*.c")})


class NativeLibraries(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kind = os.environ.get("TRAINCAST_WHEEL")
        if sys.platform != "linux" or kind == "pure":
            return
        try:
            for name in library_names():
                compile_library(name)
        except (OSError, subprocess.CalledProcessError) as error:
            if kind == "native":
                raise
            self.app.display_warning(f"traincast is being installed without its virtual GPU: {error}")
            return
        build_data["artifacts"].append("/src/traincast/native/lib/*.so")
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")


if __name__ == "__main__":
    for library in sys.argv[1:] or library_names():
        compile_library(library)
