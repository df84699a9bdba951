"""The shim against NVIDIA's own libraries: the toolkit's stub, and a genuine driver, which answers without a GPU."""

import ctypes
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

from hardware.prerequisites import cache_entry, genuine_driver
from support.cuda import needs_cuda
from support.harness import BUILD, FRONT_EXTRAS

pytestmark = needs_cuda
FRONT = BUILD / "lib/calrun/cuda/libcuda.so.1"
NEWEST = 13000
FLAGS = {"default": 0, "legacy": 1, "per-thread": 2, "both": 3, "unknown": 4}
UNTOUCHED = 0x5A5A


def exports(library):
    listing = subprocess.run(["nm", "-D", "--defined-only", library], check=True, capture_output=True, text=True)
    return {line.split()[-1] for line in listing.stdout.splitlines()}


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.names = defaultdict(set, {None: {"null"}, UNTOUCHED: {"untouched"}})
        for name in exports(path):
            self.names[ctypes.cast(self.library[name], ctypes.c_void_p).value].add(name)

    def look_up(self, entry_point, name, version, flags):
        """The result, the status, and the exported names of the address."""
        address, status = ctypes.c_void_p(UNTOUCHED), ctypes.c_int(UNTOUCHED)
        arguments = [name.encode(), ctypes.byref(address), version, ctypes.c_uint64(flags), ctypes.byref(status)]
        result = getattr(self.library, entry_point)(*arguments[:5 if entry_point.endswith("_v2") else 4])
        return result, status.value, self.names[address.value]


@pytest.fixture(scope="module")
def stub_exports():
    return exports(cache_entry("CUDA_cuda_driver_LIBRARY"))


@pytest.fixture(scope="module")
def versions():
    """Each version in which the headers say that something came, and the one before it."""
    headers = Path(cache_entry("CUDAToolkit_BIN_DIR")).parent.glob("include/cuda*Typedefs.h")
    found = {int(version) for file in headers for version in re.findall(r"PFN_\w+_v(\d{4,})", file.read_text())}
    assert NEWEST in found
    return sorted({0} | {version - less for version in found for less in (0, 1) if version <= NEWEST})


@pytest.fixture(scope="module")
def drivers():
    genuine, shim = Driver(genuine_driver()), Driver(FRONT)
    # They have one soname, so the loader could take one for the other.
    assert genuine.names.keys() & shim.names.keys() == {None, UNTOUCHED}
    assert genuine.look_up("cuGetProcAddress_v2", "cuMemcpyHtoD", NEWEST, 2) == (0, 0, {"cuMemcpyHtoD_v2_ptds"})
    return genuine, shim


def differences(drivers, entry_point, names, versions, flags):
    found = {}
    for name in names:
        for version in versions:
            theirs, ours = (driver.look_up(entry_point, name, version, flags) for driver in drivers)
            if theirs != ours:
                found.setdefault(name, f"from {version}, the driver gives {theirs} and the shim {ours}")
    return found


def test_the_shim_exports_what_the_driver_does(stub_exports):
    genuine = {name for name in exports(genuine_driver()) if re.match("cu[A-Z]", name)}
    assert len(stub_exports) > 600 and stub_exports < genuine
    assert exports(FRONT) == genuine | FRONT_EXTRAS | {"nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"}


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize("entry_point", ["cuGetProcAddress", "cuGetProcAddress_v2"])
def test_every_base_name_gives_the_same_variant(drivers, stub_exports, versions, entry_point, flags):
    names = sorted({re.sub(r"(_v\d+)?(_ptsz|_ptds)?$", "", name) for name in stub_exports})
    assert differences(drivers, entry_point, names, versions, FLAGS[flags]) == {}


@pytest.mark.parametrize("entry_point", ["cuGetProcAddress", "cuGetProcAddress_v2"])
def test_other_names_get_the_same_answer(drivers, stub_exports, entry_point):
    names = ["", "cuNothing", "cuinit", *(name for name in stub_exports if "_" in name)]
    assert differences(drivers, entry_point, names, [NEWEST], 0) == {}
