"""Each client gets what it would get alone: its own data, files and kernel text, in a process that stays its own."""

import re

import pytest

from support.apis import CUDA, OPENCL, on, on_every_api, resident_megabytes
from support.harness import BUILD, eventually

MIB = 1 << 20
HEADER_USER = b'#include "value.h"\nkernel void k(global int* out) { *out = VALUE; }'
PRINTER = b'kernel void k(volatile global int* flag) { while (*flag == 0) {} printf("held\\n"); }'


@on_every_api
@pytest.mark.parametrize("size", [4096, 100_000, 3 * MIB])
def test_fresh_memory_holds_nothing_of_another_clients(shell, service, api, size):
    first, second = api.started(shell), api.started(shell)
    first.do(f"(held := [on_device({size}) for _ in range(8)])",
             f"[upload(each, b'\\x3c' * {size}) for each in held] and 0", "[free(each) for each in held] and wait()")
    seen = f"sum(download(on_device({size}), {size}).count(b'\\x3c' * 8) for _ in range(8))"
    assert second(seen) == 0
    first.finish()
    assert second(seen) == 0


@on_every_api
@pytest.mark.parametrize("raw", [False, True], ids=["fork", "clone"])
def test_a_child_never_changes_its_parents_host_memory(shell, service, api, raw):
    client = api.started(shell).do("ctypes.memset(address := on_host(4096), 7, 1)")
    before = client("(word := c_int.from_address(address)).value")
    seen = client(f"in_child(lambda: (word.value, ctypes.memset(address, 9, 4))[0], {raw})")
    assert client("word.value") == before
    assert raw or seen == str(before)


def test_a_programs_variables_are_each_clients_own(shell, service):
    source = b"global int count = 0; kernel void k(global int* out) { *out = ++count; }"
    # PoCL 3.1 has such variables only in the one version, and PoCL 6 has only the other.
    version = b"-cl-std=CL3.0" if "program_scope_global_variables" in shell.output("clinfo") else b"-cl-std=CL2.0"
    first, second = (OPENCL.started(shell).do(f"(made := build({source}, {version}))") for _ in range(2))
    assert [client("result_of(made)") for client in (first, first, second)] == [1, 2, 1]


def test_a_build_gets_the_header_as_it_is_now(shell, service):
    client = OPENCL.started(shell)
    for value in 1, 2, 1:
        (shell.directory / "value.h").write_text(f"#define VALUE {value}\n")
        assert client(f"result_of(build({HEADER_USER}, b'-I.'))") == value


def test_a_build_in_another_mount_namespace_gets_its_own_header(shell, service):
    if shell.run("unshare", "-cm", "true").returncode != 0:
        pytest.skip("namespaces cannot be made here")
    for name, value in ("include", 1), ("other", 2):
        (shell.directory / name).mkdir()
        (shell.directory / name / "value.h").write_text(f"#define VALUE {value}\n")
    inside = ("unshare", "-cm", "--keep-caps", "bash", "-c", 'mount --bind other include && . "$0" && exec "$@"',
              BUILD / "bin/cal_setvars.sh")
    call = f"result_of(build({HEADER_USER}, b'-I{shell.directory}/include'))"
    assert [OPENCL.started(shell)(call), OPENCL.started(shell, prefix=inside)(call)] == [1, 2]


def test_a_kernel_that_cannot_print_does_not_wait_for_one_that_can(shell, service):
    printer = OPENCL.started(shell).do(f"launcher('k', flag := on_host(), {PRINTER})()", "cl('Flush', queue)")
    quiet = b'kernel void say() { printf("x"); } kernel void k(global int* out) { *out = 4; /* no printf */ }'
    other = OPENCL.started(shell)
    assert other(f"result_of(build({quiet}))") == 4
    printer.do("ctypes.memset(flag, 1, 1)", "wait()")
    assert (printer.finish(), other.finish()) == (("held\n", ""), ("", ""))


@on_every_api
def test_repeated_copies_leave_little_staging(shell, service, api):
    client = api.started(shell).do(f"(held := on_device({2 * MIB}))", f"upload(held, data := bytes({2 * MIB}))")
    before = resident_megabytes(client.process.pid)
    client.do(f"[upload(held, data[:{MIB} + 4096 * turn]) or len(download(held, {MIB})) for turn in range(256)] and 0")
    assert resident_megabytes(client.process.pid) < before + 64


def test_a_finished_read_arrives_without_a_further_call(shell, service):
    client = OPENCL.started(shell).do(
        "upload(held := on_device(4), b'data')",
        "cl('EnqueueReadBuffer', queue, held, 0, 0, 4, target := ctypes.create_string_buffer(4), 0, 0, 0)",
        "cl('Flush', queue)")
    eventually(lambda: client("target.raw") == b"data")


@on(OPENCL, CUDA)
def test_a_descriptor_that_the_program_has_closed_and_reused_is_left_alone(shell, service, api):
    client = api.started(shell).do(
        "(ours := [n for n in range(3, 30) if 'socket' in os.path.realpath(f'/proc/self/fd/{n}')])",
        "(ends := __import__('socket').socketpair())[1].send(b'mine')", "[os.dup2(ends[0].fileno(), n) for n in ours]")
    assert client("ours") != []
    eventually(lambda: str(client("computes()")).startswith("error"))
    assert client("ends[0].recv(9)") == b"mine"
    assert "closed its descriptor" in client.finish()[1]


def test_the_shim_has_no_cancellation_point_that_is_not_wrapped(shell):
    points = set("""accept accept4 clock_nanosleep close connect creat epoll_wait fclose fflush fopen fopen64 fprintf
                 fputc fputs fsync fwrite msync nanosleep open open64 openat pause poll ppoll pread
                 pthread_cond_clockwait pthread_cond_timedwait pthread_cond_wait pthread_join pwrite read readv
                 recv recvfrom recvmsg select sem_wait send sendmsg sendto sleep usleep wait waitpid write
                 writev""".split())
    imported = re.findall(r" U (\w+)", shell.output("nm", "-D", BUILD / "lib/calrun/libcalrun_shim.so"))
    wrapped = re.findall(r" X\((\w+)\)", (BUILD / "generated/cancellation_points.h").read_text())
    assert "write" in imported and points & set(imported) <= set(wrapped)


def test_a_thread_can_be_cancelled_inside_a_call(shell):
    program = shell.compiled("cancelled", """
        #include <CL/cl.h>
        #include <pthread.h>
        cl_context context;
        void* work(void* done) {
          pthread_cancel(pthread_self());
          clReleaseMemObject(clCreateBuffer(context, CL_MEM_ALLOC_HOST_PTR, 32 << 20, 0, 0));
          *(int*)done = 1;
          pthread_testcancel();
        }
        int main() {
          pthread_t thread; void* end; int done = 0;
          context = clCreateContextFromType(0, CL_DEVICE_TYPE_ALL, 0, 0, 0);
          pthread_create(&thread, 0, work, &done);
          pthread_join(thread, &end);
          return !done || end != PTHREAD_CANCELED || !clCreateBuffer(context, 0, 4, 0, 0);
        }""", "-lOpenCL")
    shell.output("calrun", program)


def test_memcheck_finds_nothing_of_calruns(shell):
    assert "calrun::" not in shell.run("calrun", "valgrind", "-q", "vector-add", check=True).stderr
