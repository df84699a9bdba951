"""An OpenCL program that a test drives."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from console_loop import Failed, serve

loader = ctypes.CDLL("libOpenCL.so.1")
SOURCE = b"""
kernel void increment(global int* data) { ++*data; }
kernel void wait_for_flag(volatile global int* flag) { while (*flag == 0) {} }
kernel void spin(volatile global int* data) { for (int i = 0; i < 300000000; ++i) ++*data; }
kernel void store(global ulong* address) { *(volatile global int*)*address = 1; }
"""
kept = []


def widened(arguments):
    return [c_uint64(given) if isinstance(given, int) else given for given in arguments]


def cl(name, *arguments):
    if status := getattr(loader, "cl" + name)(*widened(arguments)):
        raise Failed(status)


def create(name, *arguments):
    function = getattr(loader, "clCreate" + name)
    function.restype = c_uint64
    made = function(*widened(arguments), byref(status := c_int()))
    if status:
        raise Failed(status.value)
    return made


def build(source, options=0):
    program = create("ProgramWithSource", context, 1, byref(c_char_p(source)), 0)
    cl("BuildProgram", program, 0, 0, options, 0, 0)
    return program


def start():
    global platform, device, context, queue, program
    cl("GetPlatformIDs", 1, byref(platform := c_uint64()), 0)
    cl("GetDeviceIDs", platform, 0xFFFFFFFF, 1, byref(device := c_uint64()), 0)
    context = create("Context", 0, 1, byref(device), 0, 0)
    queue = create("CommandQueue", context, device, 0)
    program = build(SOURCE)


def on_host(size=8):
    loader.clSVMAlloc.restype = c_uint64
    if not (address := loader.clSVMAlloc(*widened([context, 1 << 10, size, 0]))):
        raise Failed("null")
    ctypes.memset(address, 0, 8)
    return address


def on_device(size):
    return create("Buffer", context, 0, size, 0)


def free(buffer):
    cl("ReleaseMemObject", buffer)


def upload(buffer, data):
    cl("EnqueueWriteBuffer", queue, buffer, 1, 0, len(data), data, 0, 0, 0)


def download(buffer, size):
    cl("EnqueueReadBuffer", queue, buffer, 1, 0, size, data := ctypes.create_string_buffer(size), 0, 0, 0)
    return data.raw


def total_memory():
    cl("GetDeviceInfo", device, 0x101F, 8, byref(size := c_uint64()), 0)
    return size.value


def image(width):
    description = (c_uint64 * 9)(0x10F1, width, 1024)
    return create("Image", context, 1, (c_int * 2)(0x10B5, 0x10D2), description, 0)


def launcher(name, address, source=None):
    kernel = create("Kernel", build(source) if source else program, name.encode())
    cl("SetKernelArgSVMPointer", kernel, 0, address)
    return lambda event=0: cl("EnqueueNDRangeKernel", queue, kernel, 1, 0, byref(c_size_t(1)), 0, 0, 0, event)


def result_of(program, name="k"):
    """What the kernel stores through its one argument."""
    cl("SetKernelArgSVMPointer", kernel := create("Kernel", program, name.encode()), 0, address := on_host())
    cl("EnqueueNDRangeKernel", queue, kernel, 1, 0, byref(c_size_t(1)), 0, 0, 0, 0)
    return wait() or c_int.from_address(address).value


def wait():
    cl("Finish", queue)


def counter():
    """What adds one to it on the device, and what reads it."""
    address = on_host()
    return launcher("increment", address), lambda: wait() or c_int.from_address(address).value


def computes():
    add, read = counter()
    add()
    return read() == 1


def busy_work():
    """What runs a kernel of some milliseconds, and waits for it."""
    program = build(b"kernel void k(volatile global int* a) { for (int i = 0; i < 9999999; ++i) ++*a; }")
    kernel = create("Kernel", program, b"k")
    cl("SetKernelArg", kernel, 0, 8, byref(c_uint64(on_device(4))))
    return lambda: cl("EnqueueNDRangeKernel", queue, kernel, 1, 0, byref(c_size_t(1)), 0, 0, 0, 0) or wait()


def hold():
    """Starts a kernel that runs until the result is called."""
    launcher("wait_for_flag", flag := on_host())()
    cl("Flush", queue)
    return lambda: ctypes.memset(flag, 1, 1) and None


def write_wildly():
    c_uint64.from_address(address := on_host()).value = 8
    launcher("store", address)()


def after_a_while(action):
    launcher("spin", on_host())(byref(event := c_uint64()))
    call_back(event, action)


def soon(action):
    call_back(event := create("UserEvent", context), action)
    cl("SetUserEventStatus", event, 0)


def call_back(event, action):
    kept.append(ctypes.CFUNCTYPE(None, c_void_p, c_int, c_void_p)(lambda *_: action()))
    cl("SetEventCallback", event, 0, kept[-1], 0)


def without_optional_outputs():
    return [loader.clGetPlatformIDs(0, None, None), loader.clGetDeviceInfo(*widened([device, 0x102B, 0, 0, 0])),
            loader.clGetSupportedImageFormats(*widened([context, 1, 0x10F1, 0, 0, 0])),
            loader.clCreateKernelsInProgram(*widened([program, 0, 0, 0])),
            loader.clCreateBuffer(*widened([context, 0, 4, 0, 0])) != 0,
            loader.clCreateBuffer(*widened([context, 0, 0, 0, 0])) != 0]


if __name__ == "__main__":
    serve(globals())
