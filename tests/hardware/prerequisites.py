"""Where tests find the vendors' own software. It is no part of the bundle."""

import os
import re
import shutil

import pytest

from support.harness import BUILD

INSTALLERS = {
    "cuda-compat": "micromamba",
    "cuda-compat-12": "micromamba",
    "level-zero": "micromamba",
    "sycl": "python3",
    "cudart-11": "pip",
    "cudart-12": "pip",
    "cudart-13": "pip",
    "cuda-bindings": "pip",
    "cuda-programs": "pip",
    "pycuda": "micromamba",
    "intel-opencl": "micromamba",
}


def cache_entry(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def installed(name):
    """The directory that scripts/install-test-tools has put it in."""
    directory = BUILD / "test-tools" / name
    if (directory / "unavailable").exists():
        pytest.skip(f"this release has no package of {name}")
    if not (directory / "installed").exists():
        cause = "run scripts/install-test-tools" if shutil.which(INSTALLERS[name]) else f"{INSTALLERS[name]} is missing"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed: {cause}")
    return directory


def genuine_driver():
    return installed("cuda-compat") / "cuda-compat/libcuda.so.1"
