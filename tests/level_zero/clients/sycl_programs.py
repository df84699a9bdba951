"""Programs on Intel's SYCL runtime and Intel MPI. Usage: sycl_programs.py arrays | describe MODULE | exchange"""

import ctypes
import os
import sys
from pathlib import Path

import dpctl
import dpctl.memory
import dpctl.program
import dpctl.tensor as tensor
import numpy


def arrays():
    print(dpctl.select_default_device().name)
    for properties in ((), ("in_order",), ("enable_profiling",)):
        queue = dpctl.SyclQueue(property=properties)
        for kind in ("device", "shared", "host"):
            values = tensor.asarray(numpy.arange(10000, dtype="i8"), usm_type=kind, sycl_queue=queue)
            for _ in range(20):
                values += tensor.copy(values[::-1])
            queue.submit_barrier().wait()
            if kind != "device":
                memoryview(values.usm_data).cast("q")[0] = 0
            print(int(tensor.sum(values)), tensor.asnumpy(values)[:2].tolist())


def describe(module):
    queue = dpctl.SyclQueue()
    for name in dir(queue.sycl_device):
        value = getattr(queue.sycl_device, name, None)
        if isinstance(value, (bool, int, str, list, tuple)):
            print(name, value)
    # Debian 12's compiler crashes at dpctl's own kernels.
    kernel = dpctl.program.create_program_from_spirv(queue, Path(module).read_bytes()).get_sycl_kernel("increment")
    for kind in (dpctl.memory.MemoryUSMDevice, dpctl.memory.MemoryUSMShared, dpctl.memory.MemoryUSMHost):
        (values := kind(4096, queue=queue)).copy_from_host(bytes(4096))
        (event := queue.submit(kernel, [values], [32])).wait()
        print(values.get_usm_type(), event.execution_status, values.copy_to_host().shape)


def exchange():
    world, integer, ignore_status = 0x44000000, 0x4C000405, ctypes.c_void_p(1)
    mpi = ctypes.CDLL("libmpi.so.12", ctypes.RTLD_GLOBAL)
    assert mpi.MPI_Init(None, None) == 0
    rank, ranks = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
    for count in (4, 1 << 20):
        sent, received = (dpctl.memory.MemoryUSMDevice(4 * count) for _ in range(2))
        sent.copy_from_host((numpy.arange(count, dtype="i4") + rank).view("u1"))
        assert mpi.MPI_Sendrecv(ctypes.c_void_p(sent._pointer), count, integer, (rank + 1) % ranks, 0,
                                ctypes.c_void_p(received._pointer), count, integer, (rank - 1) % ranks, 0, world,
                                ignore_status) == 0
        senders = set((received.copy_to_host().view("i4") - numpy.arange(count)).tolist())
        os.write(1, f"{rank} has {count} from {senders}\n".encode())
    mpi.MPI_Finalize()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
