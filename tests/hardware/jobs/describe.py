"""Prints what the CUDA driver says of itself and its first device, or why there is none. It makes no context."""

import ctypes

COMPUTE_MODE, MAJOR, MINOR = 20, 75, 76
MODES = {0: "default", 1: "exclusive thread", 2: "prohibited", 3: "exclusive process"}

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    raise SystemExit("Absent: no CUDA driver was found") from None


def call(name: str, *arguments: object) -> None:
    if status := getattr(driver, name)(*arguments):
        raise SystemExit(f"{name} gives {status}")


def number(name: str, *arguments: int) -> int:
    value = ctypes.c_int()
    call(name, ctypes.byref(value), *arguments)
    return value.value


version = number("cuDriverGetVersion")
print(f"Driver: CUDA {version // 1000}.{version % 1000 // 10}")
if failure := driver.cuInit(0):
    raise SystemExit(f"Absent: no CUDA device was found (cuInit gives {failure})")
device = number("cuDeviceGet", 0)
model = ctypes.create_string_buffer(256)
call("cuDeviceGetName", model, len(model), device)
mode, major, minor = (number("cuDeviceGetAttribute", which, device) for which in (COMPUTE_MODE, MAJOR, MINOR))
print(f"GPU: {model.value.decode()}, compute capability {major}.{minor}, the first of {number('cuDeviceGetCount')}")
print(f"Compute mode: {MODES.get(mode, mode)}")
