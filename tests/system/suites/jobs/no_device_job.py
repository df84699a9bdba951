"""Prints what CUDA tells without a device: no_device_job.py runtime LIBRARY, or no_device_job.py driver NAME..."""

import ctypes
import re
import sys
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

VERSIONS = [0, 3020, 10000, 11030, 11080, 12000, 12040, 12090, 13000, 13010, 13020, 13030, 99000]


def ask_runtime(path):
    runtime = ctypes.CDLL(path)
    for name in "cudaDriverGetVersion", "cudaRuntimeGetVersion", "cudaGetDeviceCount", "cudaGetDevice":
        print(name, getattr(runtime, name)(byref(value := c_int(-1))), value.value)
    print("cudaMalloc", runtime.cudaMalloc(byref(c_void_p()), c_uint64(16)))
    runtime.cudaGetErrorString.restype = c_char_p
    print(runtime.cudaGetErrorString(runtime.cudaGetLastError()))


def look_up_all(driver, names):
    starts = {ctypes.cast(driver[name], c_void_p).value: name for name in sorted(names) if hasattr(driver, name)}
    print(sorted(starts.values()))
    for base in sorted({re.sub(r"(_v\d+)?(_ptsz|_ptds)?$", "", name) for name in names}):
        for version in VERSIONS:
            for flags in map(c_uint64, (0, 2)):
                found, status = c_void_p(), c_int()
                result = driver.cuGetProcAddress_v2(base.encode(), byref(found), version, flags, byref(status))
                print(base, version, flags.value, result, status.value, starts.get(found.value) or name_at(found))


def name_at(address):
    information = (c_char_p * 4)()
    ctypes.CDLL(None).dladdr(address, information)
    return information[2] and information[2].decode()


def ask_driver(*names):
    driver = ctypes.CDLL("libcuda.so.1")
    print(driver.cuDriverGetVersion(byref(version := c_int())), version.value)
    look_up_all(driver, names)
    print("cuInit", driver.cuInit(0), driver.cuDeviceGetCount(byref(c_int())), driver.cuCtxSynchronize())
    look_up_all(driver, names)
    for error in range(1000):
        print(driver.cuGetErrorName(error, byref(words := c_char_p())), words.value)


{"runtime": ask_runtime, "driver": ask_driver}[sys.argv[1]](*sys.argv[2:])
