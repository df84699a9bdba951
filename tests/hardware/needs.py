"""What some steps need of the host. Each function gives variables for the step, or skips it."""

from __future__ import annotations

import ctypes.util
import glob
import importlib.util
import re
import sys
from pathlib import Path
from typing import Callable

from .host import Host
from .outcome import Skip


def find_library(host: Host, name: str, *more_directories: str) -> str | None:
    for directory in filter(None, [*host.environment.get("LD_LIBRARY_PATH", "").split(":"), *more_directories]):
        if paths := glob.glob(f"{directory}/lib{name}.so.*"):
            return min(paths, key=len)
    return ctypes.util.find_library(name)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def nothing(host: Host) -> dict[str, str]:
    return {}


def cublas(host: Host) -> dict[str, str]:
    wheels = [f"{glob.escape(packages)}/nvidia/*/lib" for packages in sys.path]
    if library := find_library(host, "cublas", "/usr/local/cuda*/lib64", *wheels, f"{sys.prefix}/lib"):
        return {"CUBLAS_LIBRARY": library}
    raise Skip("no cuBLAS was found")


def opencl(host: Host) -> dict[str, str]:
    """The tests take the first platform, so only one is shown. A rehearsal's is PoCL."""
    if "OCL_ICD_VENDORS" in host.environment:
        return {}
    for registration in sorted(Path("/etc/OpenCL/vendors").glob("*.icd"), key=lambda path: "nvidia" not in path.name):
        if re.search("pocl" if host.is_rehearsal else "nvidia|amd|intel", registration.name):
            return {"OCL_ICD_VENDORS": str(registration)}
    # Containers often have the driver without its registration.
    if library := find_library(host, "nvidia-opencl"):
        return {"OCL_ICD_VENDORS": library}
    raise Skip("no vendor's OpenCL driver was found")


def modules(*names: str, compiles_kernels: bool = True) -> Callable[[Host], dict[str, str]]:
    def need(host: Host) -> dict[str, str]:
        if missing := [name for name in names if not is_installed(name)]:
            raise Skip(f"Python has no {' or '.join(missing)}")
        if host.is_rehearsal and compiles_kernels:
            raise Skip("the test driver cannot run its kernels")
        return {}

    return need
