"""What the steps need of the host. Each function gives variables for the step, or skips it."""

from __future__ import annotations

import ctypes.util
import glob
import importlib.util
import re
import sys
from pathlib import Path
from typing import Callable

from bench.apis import APIS

from .host import CUDA, LEVEL_ZERO, Host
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


def require(host: Host, api: str) -> None:
    if reason := host.absent.get(api):
        raise Skip(reason)


def cuda(host: Host) -> dict[str, str]:
    require(host, CUDA)
    return {}


def level_zero(host: Host) -> dict[str, str]:
    require(host, LEVEL_ZERO)
    return APIS["l0"].test_settings if host.is_rehearsal else {}


def level_zero_tests(host: Host) -> dict[str, str]:
    """A driver may leave the checks of arguments to the loader's validation layer."""
    switches = ["ZES_ENABLE_SYSMAN", "ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION"]
    return {**level_zero(host), **dict.fromkeys(switches, "1")}


def cublas(host: Host) -> dict[str, str]:
    require(host, CUDA)
    wheels = [f"{glob.escape(packages)}/nvidia/*/lib" for packages in sys.path]
    if library := find_library(host, "cublas", "/usr/local/cuda*/lib64", *wheels, f"{sys.prefix}/lib"):
        return {"CUBLAS_LIBRARY": library}
    raise Skip("no cuBLAS was found")


def opencl(host: Host) -> dict[str, str]:
    """The tests take the first platform, so only one is shown. A rehearsal's is PoCL."""
    # The CUDA toolkit's loader ignores OCL_ICD_VENDORS.
    path = [str(host.root / "spare/libOpenCL.so.1"), *filter(None, [host.environment.get("LD_LIBRARY_PATH")])]
    loader = {"LD_LIBRARY_PATH": ":".join(path)}
    if "OCL_ICD_VENDORS" in host.environment:
        return loader
    has_nvidia = CUDA not in host.absent
    vendors = "nvidia|amd|intel" if has_nvidia else "amd|intel"
    for registration in sorted(Path("/etc/OpenCL/vendors").glob("*.icd"), key=lambda path: "nvidia" not in path.name):
        if re.search("pocl" if host.is_rehearsal else vendors, registration.name):
            return {**loader, "OCL_ICD_VENDORS": str(registration)}
    # Containers often have the driver without its registration.
    if has_nvidia and (library := find_library(host, "nvidia-opencl")):
        return {**loader, "OCL_ICD_VENDORS": library}
    raise Skip("no vendor's OpenCL driver was found")


def modules(*names: str, compiles_kernels: bool = True) -> Callable[[Host], dict[str, str]]:
    def need(host: Host) -> dict[str, str]:
        require(host, CUDA)
        if missing := [name for name in names if not is_installed(name)]:
            raise Skip(f"Python has no {' or '.join(missing)}")
        if host.is_rehearsal and compiles_kernels:
            raise Skip("the test driver cannot run its kernels")
        return {}

    return need
