"""Prints what the driver makes of the kernels and variables that stdin names: declarations_job.py IMAGE [link]"""

import ctypes
import json
import sys
from pathlib import Path

from cuda.bindings import driver as cu


def ok(answer):
    status, *values = answer
    assert status == cu.CUresult.CUDA_SUCCESS, status
    return values[0] if len(values) == 1 else values


def linked(image):
    link = ok(cu.cuLinkCreate(0, [], []))
    ok(cu.cuLinkAddData(link, cu.CUjitInputType.CU_JIT_INPUT_PTX, image, len(image), b"image", 0, [], []))
    return ctypes.string_at(*ok(cu.cuLinkComplete(link)))


def kernel(name):
    function, layout = ok(cu.cuModuleGetFunction(module, name.encode())), []
    while (answer := cu.cuFuncGetParamInfo(function, len(layout)))[0] == cu.CUresult.CUDA_SUCCESS:
        layout.append(answer[1:])
    zeros = ctypes.create_string_buffer(max((size for _, size in layout), default=1))
    arguments = (ctypes.c_void_p * len(layout))(*[ctypes.addressof(zeros)] * len(layout))
    status, = cu.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, ctypes.addressof(arguments), 0)
    ok(cu.cuCtxSynchronize())
    return {"layout": layout, "launch": status.name}


def variable(name):
    status, address, size = cu.cuModuleGetGlobal(module, name.encode())
    if status != cu.CUresult.CUDA_SUCCESS:
        return status.name
    value = bytearray(size)
    ok(cu.cuMemcpyDtoH(value, address, size))
    managed = ok(cu.cuPointerGetAttribute(cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_IS_MANAGED, address))
    return {"value": value.hex(), "managed": bool(managed)}


ok(cu.cuInit(0))
ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))
image = Path(sys.argv[1]).read_bytes() + b"\0"
module = ok(cu.cuModuleLoadData(linked(image) if sys.argv[2:] == ["link"] else image))
request = json.load(sys.stdin)
json.dump({name: kernel(name) for name in request["kernels"]} | {name: variable(name) for name in request["variables"]},
          sys.stdout)
