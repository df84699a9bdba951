"""A CUDA program that a test drives."""

import ctypes
import os
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from console_loop import Failed, serve

driver = ctypes.CDLL(os.environ.get("CONSOLE_LIBRARY", "libcuda.so.1"))
KERNELS = Path(sys.argv[1])
kept = []


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def cu(name, *arguments):
    widened = [c_uint64(given) if isinstance(given, int) else given for given in arguments]
    status = getattr(driver, "cu" + name)(*widened)
    if status != 0:
        raise Failed(status)


def get(name, *arguments, kind=c_uint64):
    result = kind()
    cu(name, byref(result), *arguments)
    return getattr(result, "value", result)


def start(device=0):
    cu("Init", 0)
    cu("CtxSetCurrent", get("DevicePrimaryCtxRetain", device))


def uuids():
    cu("Init", 0)
    devices = range(get("DeviceGetCount", kind=c_int))
    return [bytes(get("DeviceGetUuid_v2", device, kind=ctypes.c_ubyte * 16)).hex() for device in devices]


def load(image):
    return get("ModuleLoad", bytes(KERNELS / image))


def launch(module, name, *arguments, stream=0, threads=1):
    """Arguments are integers of up to 64 bits. The driver reads as much of each as its parameter takes."""
    values = [c_uint64(argument) for argument in arguments]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    cu("LaunchKernel", get("ModuleGetFunction", module, name.encode()), 1, 1, 1, threads, 1, 1, 0, stream, pointers, 0)


def read(address, count=1):
    values = (c_int * count)()
    cu("MemcpyDtoH_v2", values, address, 4 * count)
    return list(values)


def pinned_flag():
    address = get("MemAllocHost_v2", 4)
    poke(address, 0)
    return address


def poke(address, value):
    c_int.from_address(address).value = value


def host_function(stream, action):
    kept.append(ctypes.CFUNCTYPE(None, c_void_p)(lambda _: action()))
    cu("LaunchHostFunc", stream, kept[-1], 0)


def stream_callback(stream, action):
    kept.append(ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)(lambda _, status, data: action(status)))
    cu("StreamAddCallback", stream, kept[-1], 0, 0)


def computes():
    memory = get("MemAlloc_v2", 4 * 64)
    module = load("basic.fatbin")
    launch(module, "fill", memory, os.getpid(), 64, threads=64)
    launch(module, "increment", memory, 64, threads=64)
    return read(memory, 64) == [os.getpid() + 1] * 64


def wait():
    cu("CtxSynchronize")


def on_host(size):
    return get("MemAllocHost_v2", size)


def on_device(size):
    return get("MemAlloc_v2", size)


def free(address):
    cu("MemFree_v2", address)


def upload(address, data):
    cu("MemcpyHtoD_v2", address, data, len(data))


def download(address, size):
    cu("MemcpyDtoH_v2", data := ctypes.create_string_buffer(size), address, size)
    return data.raw


def total_memory():
    return get("DeviceTotalMem_v2", 0)


def image(width):
    return get("ArrayCreate_v2", (c_uint64 * 3)(width, 1024, 4 << 32 | 1))


def soon(action):
    host_function(get("StreamCreate", 1), action)


def counter():
    """What adds one to it on the device, and what reads it."""
    address, context = pinned_flag(), get("CtxGetCurrent")
    function = c_uint64(get("ModuleGetFunction", load("basic.fatbin"), b"increment"))
    kept.extend(values := [c_uint64(address), c_int(1)])
    pointers = (c_void_p * 2)(*map(ctypes.addressof, values))
    return (lambda: cu("CtxSetCurrent", context) or cu("LaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, 0, pointers, 0),
            lambda: wait() or c_int.from_address(address).value)


def busy_work():
    """What runs a kernel of some milliseconds, and waits for it."""
    function, values = c_uint64(get("ModuleGetFunction", load("basic.fatbin"), b"increment")), (c_uint64 * 2)()
    values[:] = on_device(1 << 20), 1 << 18
    pointers = (c_void_p * 2)(ctypes.addressof(values), ctypes.addressof(values) + 8)
    return lambda: values and cu("LaunchKernel", function, 1024, 1, 1, 256, 1, 1, 0, 0, pointers, 0) or wait()


def hold():
    """Starts a kernel that runs until the result is called."""
    launch(load("basic.fatbin"), "wait_for_flag", flag := pinned_flag())
    return lambda: poke(flag, 1)


def write_wildly():
    launch(load("basic.fatbin"), "store", 8)


def without_optional_outputs():
    memory, module, size = c_uint64(on_device(4)), c_uint64(load("basic.fatbin")), byref(c_size_t())
    return [driver.cuMemGetAddressRange_v2(None, size, memory), driver.cuMemGetAddressRange_v2(None, None, memory),
            driver.cuModuleGetGlobal_v2(None, size, module, b"counter"), driver.cuCtxGetStreamPriorityRange(None, None),
            driver.cuDeviceGetCount(None), driver.cuCtxPopCurrent_v2(None)]


def free_memory():
    free = c_size_t()
    cu("MemGetInfo_v2", byref(free), byref(c_size_t()))
    return free.value


def export(kind, subject):
    return bytes(get(f"IpcGet{kind}Handle", subject, kind=IpcHandle))


def table(identity):
    return ctypes.cast(get("GetExportTable", bytes.fromhex(identity)), ctypes.POINTER(c_void_p))


def call(pointer, *arguments):
    return ctypes.CFUNCTYPE(c_int, *[c_void_p] * len(arguments))(pointer)(*arguments)


def has_test_driver():
    return "libcuda_test" in Path("/proc/self/maps").read_text()


if __name__ == "__main__":
    serve(globals())
