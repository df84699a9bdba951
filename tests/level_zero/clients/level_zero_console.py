"""A Level Zero program that a test drives."""

import ctypes
import os
import socket
import struct
import sys
from ctypes import addressof, byref, c_int, c_uint32, c_uint64
from pathlib import Path

from console_loop import Failed, serve

loader = ctypes.CDLL("libze_loader.so.1")
FOREVER = 2**64 - 1
modules = []


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def function_of(name):
    if not name.startswith(("x", "Intel")):
        return getattr(loader, "ze" + name)
    return ctypes.CDLL(None)._FuncPtr(get("DriverGetExtensionFunctionAddress", driver, f"ze{name}".encode()))


def ze(name, *arguments):
    widened = [c_uint64(given) if isinstance(given, int) else given for given in arguments]
    status = function_of(name)(*widened)
    if status != 0:
        raise Failed(hex(status))


def get(name, *arguments, kind=c_uint64):
    result = kind()
    ze(name, *arguments, byref(result))
    return getattr(result, "value", result)


def every(name, *arguments):
    count = c_uint32()
    ze(name, *arguments, byref(count), 0)
    ze(name, *arguments, byref(count), handles := (c_uint64 * count.value)())
    return list(handles)


def described(tag, layout="", *fields):
    return ctypes.create_string_buffer(struct.pack("IP" + layout, tag, 0, *fields), 512)


def chained(first, link):
    c_uint64.from_buffer(first, 8).value = addressof(first.__dict__.setdefault("link", link))
    return first


def linked_answer(name, handle, tag, link_tag):
    """The first word that a query puts into a link."""
    ze(name, handle, chained(described(tag), link := described(link_tag)))
    return c_uint32.from_buffer(link, 16).value


def start(ordinal=0, index=0):
    global driver, device, context, queue
    ze("Init", 0)
    [driver] = every("DriverGet")
    device = every("DeviceGet", driver)[0]
    context = get("ContextCreate", driver, described(0xD))
    queue = get("CommandQueueCreate", context, device, described(0xE, "IIII", ordinal, index, 0, 2))


def new_list():
    return get("CommandListCreate", context, device, described(0xF))


def immediate_list(in_order=False):
    return get("CommandListCreateImmediate", context, device, described(0xE, "IIII", 0, 0, 2 * in_order, 2))


def new_pool(flags=1):
    return get("EventPoolCreate", context, described(0x10, "II", flags, 4), 0, 0)


def new_event(pool=None):
    return get("EventCreate", pool or new_pool(), described(0x11, "III", 0, 4, 4))


def on_device(size=4):
    return get("MemAllocDevice", context, described(0x15), size, 0, device)


def on_host(size=4):
    return get("MemAllocHost", context, described(0x16), size, 0)


def shared(size=4):
    return get("MemAllocShared", context, described(0x15), described(0x16), size, 0, device)


def int_at(address):
    return c_int.from_address(address)


def synchronize(commands):
    ze("CommandListHostSynchronize", commands, FOREVER)


def send_handle(path, handle):
    """As MPI libraries do: the descriptor goes by a socket, and the other bytes beside it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.connect(path)
        socket.send_fds(sender, [bytes(handle)], struct.unpack_from("i", handle))


def mailbox(path):
    (made := socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind(path)

    def receive():
        data, [descriptor], *_ = socket.recv_fds(made, 64, 1)
        return IpcHandle.from_buffer_copy(struct.pack("i", descriptor) + data[4:].ljust(60, b"\0"))

    return receive


def fabric():
    """The bus of each vertex, and the model of each edge from the first."""
    vertices = every("FabricVertexGetExp", driver)
    buses, models = [], []
    for vertex in vertices:
        assert get("DeviceGetFabricVertexExp", get("FabricVertexGetDeviceExp", vertex)) == vertex
        ze("FabricVertexGetPropertiesExp", vertex, properties := described(0x2000B))
        buses.append(c_uint32.from_buffer(properties, 44).value)
        for edge in every("FabricEdgeGetExp", vertices[0], vertex):
            ze("FabricEdgeGetPropertiesExp", edge, properties := described(0x2000C))
            models.append(properties.raw[32:].partition(b"\0")[0].decode())
    return buses, models


def free(address):
    ze("MemFree", context, address)


def copy(to, source, size):
    ze("CommandListAppendMemoryCopy", commands := new_list(), to, source, size, 0, 0, 0)
    submit(commands)
    wait()
    ze("CommandListDestroy", commands)


def upload(address, data):
    copy(address, data, len(data))


def download(address, size):
    copy(data := ctypes.create_string_buffer(size), address, size)
    return data.raw


def total_memory():
    ze("DeviceGetMemoryProperties", device, byref(c_uint32(1)), properties := described(0x7))
    return struct.unpack_from("Q", properties, 32)[0]


def image(width):
    return get("ImageCreate", context, device, described(0x13, "8IQ4I", 0, 2, 2, 2, 0, 1, 2, 3, width, 1024, 1, 0, 0))


def load(file, name):
    code = ctypes.create_string_buffer(Path(sys.argv[1], file).read_bytes())
    modules.append(module := c_uint64())
    ze("ModuleCreate", context, device, described(0x1B, "INPPP", 0, len(code) - 1, addressof(code), 0, 0),
       byref(module), 0)
    name = ctypes.create_string_buffer(name.encode())
    return get("KernelCreate", module, described(0x1D, "IP", 0, addressof(name)))


def launch(commands, kernel, *arguments, signal=0):
    """Arguments are ctypes values."""
    for index, argument in enumerate(arguments):
        ze("KernelSetArgumentValue", kernel, index, ctypes.sizeof(argument), byref(argument))
    ze("KernelSetGroupSize", kernel, 1, 1, 1)
    ze("CommandListAppendLaunchKernel", commands, kernel, (c_uint32 * 3)(1, 1, 1), signal, 0, 0)


def submit(commands):
    ze("CommandListClose", commands)
    ze("CommandQueueExecuteCommandLists", queue, 1, byref(c_uint64(commands)), 0)


def read(address):
    ze("CommandListAppendMemoryCopy", commands := new_list(), byref(value := c_int()), address, 4, 0, 0, 0)
    submit(commands)
    ze("CommandQueueSynchronize", queue, FOREVER)
    return value.value


def fill(address, value):
    launch(commands := new_list(), load("basic.spv", "fill"), c_uint64(address), c_int(value))
    submit(commands)
    ze("CommandQueueSynchronize", queue, FOREVER)


def computes():
    fill(memory := on_device(), os.getpid())
    return read(memory) == os.getpid()


def wait():
    ze("CommandQueueSynchronize", queue, FOREVER)


def zeroed():
    ctypes.memset(address := on_host(8), 0, 8)
    return address


def counter():
    """What adds one to it on the device, and what reads it."""
    kernel, address, commands = load("basic.spv", "increment"), zeroed(), immediate_list()

    def read_counter():
        ze("CommandListAppendBarrier", commands, done := new_event(), 0, 0)
        ze("EventHostSynchronize", done, FOREVER)
        return c_int.from_address(address).value

    return lambda: launch(commands, kernel, c_uint64(address)), read_counter


def busy_work():
    """What runs kernels of some milliseconds, and waits for them."""
    kernel, address, commands = load("basic.spv", "increment"), on_device(), new_list()
    for _ in range(200):
        launch(commands, kernel, c_uint64(address))
    ze("CommandListClose", commands)
    return lambda: ze("CommandQueueExecuteCommandLists", queue, 1, byref(c_uint64(commands)), 0) or wait()


def hold():
    """Starts a kernel that runs until the result is called."""
    launch(commands := new_list(), load("basic.spv", "wait_for_flag"), c_uint64(flag := zeroed()))
    submit(commands)
    return lambda: ctypes.memset(flag, 1, 1) and None


def write_wildly():
    c_uint64.from_address(table := zeroed()).value = 8
    launch(commands := new_list(), load("basic.spv", "follow"), c_uint64(table), c_uint64(on_device()))
    submit(commands)


def without_optional_outputs():
    own, memory = c_uint64(context), c_uint64(on_device())
    return [loader.zeMemGetAddressRange(own, memory, None, None), loader.zeDriverGet(None, None),
            loader.zeMemGetAllocProperties(own, memory, described(0x17), None),
            loader.zeDeviceGetSubDevices(c_uint64(device), byref(c_uint32()), None)]


def is_ready(kind, handle):
    return getattr(loader, f"ze{kind}QueryStatus")(c_uint64(handle)) == 0


if __name__ == "__main__":
    serve(globals())
