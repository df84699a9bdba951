"""The surroundings that jobs really have: their own drivers, limits, directories and descriptors."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hardware.prerequisites import installed
from support.apis import OPENCL
from support.harness import PATIENCE, Service, eventually, joined, read_line
from support.opencl_drivers import oclgrind, using

RIGHT = "right result"
VERSIONS = ("import pyopencl; print(sorted(platform.version[:22] for platform in pyopencl.get_platforms()"
            " if platform.get_devices()))")
# Root could take back any niceness.
ORDINARY_USER = ("setpriv", "--bounding-set=-sys_nice") if os.geteuid() == 0 else ()


def worker_of(shell, client):
    [worker] = [each for each in shell.status()["workers"] if client.pid in [c["pid"] for c in each["clients"]]]
    return worker


def computing(shell, *prefix, **options):
    client = shell.start(*prefix, *joined("vector-add", shell.stop_file), **options)
    assert RIGHT in read_line(client)
    return client


@pytest.mark.parametrize("route", [None, "shared"])
def test_a_program_with_its_own_loader_gets_that_loaders_drivers(shell, service, route):
    from_wheel = {"PYTHONPATH": installed("pocl-wheels")}
    from_conda = {"LD_LIBRARY_PATH": installed("pocl7") / "lib"}
    seen = set()
    for env in {}, from_wheel, from_conda:
        env = env | {"OCL_ICD_VENDORS": None, "CAL_ROUTE": route}
        seen.add(bare := shell.output("/usr/bin/python3", "-c", VERSIONS, env=env))
        assert shell.output(*joined("/usr/bin/python3", "-c", VERSIONS), env=env) == bare
    assert len(seen) == 3 and [worker["route"] for worker in shell.status()["workers"]] == ["shared"] * 3


def test_a_library_path_counts_only_where_it_supplies_a_driver(shell, service):
    (unrelated := shell.directory / "unrelated").mkdir()
    (unrelated / "libother.so").touch()
    env = using(shell, oclgrind)
    for path in env["LD_LIBRARY_PATH"], f"{unrelated}:{env['LD_LIBRARY_PATH']}/":
        assert RIGHT in shell.output(*joined("vector-add"), env=env | {"LD_LIBRARY_PATH": path})
    assert service.worker()["driver_settings"]["LD_LIBRARY_PATH"] == str(env["LD_LIBRARY_PATH"])
    without = shell.run(*joined("vector-add"), env=env | {"LD_LIBRARY_PATH": None})
    assert without.returncode != 0 and "does not load: liboclgrind-21.10.so" in without.stderr


def test_a_kernel_has_the_stack_of_its_own_job(shell, service):
    source = b"kernel void k(global int* out) { volatile int a[4000000]; for (int i = 0; i < 4000000; ++i) a[i] = i;" \
             b" *out = a[7]; }"
    OPENCL.started(shell)
    client = OPENCL.started(shell, prefix=("prlimit", "--stack=268435456:", *joined()))
    assert client(f"result_of(build({source}))") == 7
    assert worker_of(shell, client.process)["separate_by"] == ["stack_limit"]


@pytest.mark.parametrize("user", [(), ORDINARY_USER], ids=["as-is", "ordinary"])
def test_a_worker_is_as_nice_as_its_clients(shell, user):
    Service(shell, shell.start(*user, "calrun", "-p"))
    own = os.getpriority(os.PRIO_PROCESS, 0)
    for more in 7, 0:
        worker = worker_of(shell, computing(shell, "nice", "-n", str(more)))["pid"]
        threads = map(int, os.listdir(f"/proc/{worker}/task"))
        assert {os.getpriority(os.PRIO_PROCESS, thread) for thread in threads} == {min(own + more, 19)}


def test_a_worker_runs_on_its_clients_cores_and_not_on_its_starters(shell):
    cores = sorted(os.sched_getaffinity(0))
    Service(shell, shell.start("taskset", "-c", str(cores[0]), "calrun", "-p"))
    worker = worker_of(shell, computing(shell, "taskset", "-c", str(cores[-1])))["pid"]
    assert os.sched_getaffinity(worker) == {cores[-1]}
    computing(shell)
    assert os.sched_getaffinity(worker) == set(cores)


def test_a_worker_sheds_its_starters_soft_limits(shell):
    Service(shell, shell.start("prlimit", "--cpu=5:", "--fsize=1000:", "calrun", "-p"))
    limits = Path(f"/proc/{worker_of(shell, computing(shell))['pid']}/limits").read_text().splitlines()
    assert [line.split()[3] for line in limits if line.startswith(("Max cpu", "Max file size"))] == ["unlimited"] * 2


def test_small_jobs_do_not_add_up_to_a_hard_limit_on_cpu_time(shell):
    Service(shell, shell.start("prlimit", "--cpu=3", "calrun", "-p"))
    for _ in range(4):
        client = OPENCL.started(shell).do("(release := hold()) and 0", "__import__('time').sleep(1)", "release()")
        assert client("computes()") is True and client.finish() == ("", "")


def test_a_stalled_stderr_of_the_starter_holds_up_nobody(shell):
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    Service(shell, shell.start("calrun", "-p", stderr=writing, env={"CAL_MAX_VERBOSITY": "debug"}))
    assert RIGHT in shell.output(*joined("vector-add"))
    shell.output("calrun", "-q")
    for end in reading, writing:
        os.close(end)


def test_a_long_build_of_a_killed_client_ends_and_holds_up_nobody(shell, service):
    long = (b"#define TEN(x) x x x x x x x x x x\nkernel void k(global float* a) { float s = *a;"
            b" TEN(TEN(TEN(TEN(TEN(if (s > a[1]) s = sin(s) + a[2]; else s = cos(s);))))) *a = s; }")

    def builders():
        return subprocess.run(["pgrep", "-P", str(service.worker()["pid"]), "calrun-probe"], capture_output=True).stdout

    builder, other = (OPENCL.started(shell, {"POCL_KERNEL_CACHE": 0}) for _ in range(2))
    builder.send(f"build({long})")
    eventually(builders)
    assert other("result_of(build(b'kernel void k(global int* out) { *out = 6; }'))") == 6
    builder.process.kill()
    eventually(lambda: service.worker()["sessions"] == 1 and not builders())


def test_a_large_build_beside_another_client_gives_its_result(shell, service):
    source = b"#define N(x) x x x x x x x x x x\n" \
             b"kernel void k(global int* out) { int n = 0; N(N(N(N(n += 1 + 1;)))) *out = n; }"
    assert [OPENCL.started(shell) for _ in range(2)][0](f"result_of(build({source}))") == 20000


def test_a_job_keeps_its_service_when_the_runtime_directory_goes(shell):
    script = 'vector-add && rm -r "$XDG_RUNTIME_DIR" && vector-add && calrun vector-add && calrun --status --json >st'
    result = shell.run("calrun", "--summary", "sh", "-c", script)
    assert result.stdout.count(RIGHT) == 3 and "in 3 process(es)" in result.stderr
    assert json.loads((shell.directory / "st").read_text())["workers"][0]["contexts_created"] == 1
    eventually(lambda: not shell.processes())


def test_the_per_user_service_is_found_after_a_logout(shell, service):
    shutil.rmtree(shell.runtime)
    assert RIGHT in shell.output(*joined("vector-add"))
    shell.output("calrun", "-q")
    assert service.process.wait(PATIENCE) == 0


def test_a_daemon_that_changes_its_title_keeps_its_service(shell):
    daemon = '$0 = "server"; exit if fork; sleep 1; system("vector-add >a 2>&1; mv a result")'
    shell.start("calrun", "perl", "-e", daemon)
    eventually((shell.directory / "result").exists)
    assert RIGHT in (shell.directory / "result").read_text()
    shell.await_nothing_left()


@pytest.mark.parametrize("prefix", [(), ("env", "-u", "LD_PRELOAD")], ids=["preloaded", "through-loader"])
def test_a_child_can_use_the_platforms_and_devices_that_its_parent_listed(shell, prefix):
    script = """if True:
        import os, pyopencl as cl
        [device] = cl.get_platforms()[0].get_devices()
        if os.fork() == 0:
            cl.CommandQueue(cl.Context([device])).finish()
            os._exit(7 + (cl.get_platforms()[0].get_devices() != [device]))
        print(os.wait()[1] >> 8, len(cl.Context([device]).devices))"""
    assert shell.output("calrun", *prefix, "/usr/bin/python3", "-c", script) == "7 1\n"
