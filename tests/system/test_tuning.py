"""Priorities, runtime options and staging streams: each setting has its effect."""

import json
import os
import re
import time
from itertools import product
from pathlib import Path

import pytest

from support.apis import CUDA, OPENCL, on, on_every_api, status_of
from support.console import reported
from support.harness import BUILD, SOURCE, eventually


def options(values):
    return {"CAL_RUNTIME_OPTIONS": json.dumps(values)}


def pool(mode, threads, **more):
    return options({"streamCallbacks.multiThreadMode": mode, "streamCallbacks.numWorkerThreads": threads} | more)


def sleeps_of(client):
    lines = Path(f"/proc/{client.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt_switches"))


def is_asleep(client):
    return Path(f"/proc/{client.process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def waiting(shell, api, env):
    """A client whose main thread waits for a kernel that does not end."""
    client = api.started(shell, env).do("hold() and 0")
    before = status_of(shell, client)["waits"]
    client.send("wait()")
    eventually(lambda: status_of(shell, client)["waits"] > before)
    return client


@on_every_api
@pytest.mark.parametrize("routes", product(["shared", "direct"], repeat=2), ids="-below-".join)
def test_a_flood_of_low_priority_gets_few_turns_beside_one_of_high_and_loses_nothing(shell, service, api, routes):
    low, high = (api.started(shell, {"CAL_PRIORITY": priority, "CAL_ROUTE": route})
                 .do("(pair := counter()) and (sent := []) or 0") for priority, route in zip(("low", "high"), routes))
    flood = "in_background(lambda: [sent.append(pair[0]()) for _ in iter(lambda: len(sent) < goal, False)])"
    high.do("(goal := 1 << 30)", flood)
    eventually(lambda: status_of(shell, high)["launches"] > 1000)
    low.do("(goal := 20000)", flood)
    start = {client: status_of(shell, client)["launches"] for client in (low, high)}
    eventually(lambda: status_of(shell, high)["launches"] > start[high] + 30000)
    assert status_of(shell, low)["launches"] - start[low] < 7500
    high.process.kill()
    eventually(lambda: low("len(sent)") == 20000)
    assert low("pair[1]()") == 20000


@on_every_api
def test_polling_never_sleeps_and_still_notices_a_lost_service(shell, service, api):
    poller = waiting(shell, api, options({"target.syncMethod": "polling"}))
    before = sleeps_of(poller)
    time.sleep(0.6)
    assert sleeps_of(poller) == before and not is_asleep(poller)
    service.process.terminate()
    assert poller.answer() == api.lost


@on_every_api
@pytest.mark.parametrize("values", [{"target.syncMethod": "polling", "target.syncPollPeriodUs": 500},
                                    {"target.syncMethod": "interrupt", "target.exceptionPollPeriodUs": "500"}],
                         ids=["pause", "fault"])
def test_the_periods_set_how_often_a_wait_wakes(shell, service, api, values):
    often, seldom = waiting(shell, api, options(values)), waiting(shell, api, options({"target.syncMethod": "hybrid"}))
    before = sleeps_of(often), sleeps_of(seldom)
    eventually(lambda: sleeps_of(often) > before[0] + 500)
    assert sleeps_of(seldom) < before[1] + 50


@on(OPENCL)
def test_an_interrupt_wait_never_spins_and_a_hybrid_one_always_does(shell, api):
    def yields(method):
        shell.output("calrun", "strace", "-o", "calls", "-e", "trace=sched_yield", "vector-add",
                     env=options({"target.syncMethod": method}))
        return (shell.directory / "calls").read_text().count("sched_yield")

    assert yields("interrupt") == 0 < yields("hybrid")


@on(OPENCL)
@pytest.mark.parametrize(("values", "spinners"), [({}, {"transfer"}), ({"target.syncMethod": "interrupt"}, set())],
                         ids=["default", "interrupt"])
def test_of_the_helper_threads_only_that_for_transfers_spins(shell, api, values, spinners):
    tracer = "strace", "-f", "--decode-pids=comm", "-o", "calls", "-e", "trace=sched_yield,futex"
    client = api.started(shell, options(values), prefix=("calrun", *tracer))
    client.do("call_back(never := create('UserEvent', context), print)", "(data := bytes(8 << 20)) and 0",
              "cl('EnqueueWriteBuffer', queue, on_device(len(data)), 0, 0, len(data), data, 1, "
              "byref(c_uint64(never)), 0)")

    def helpers_that_call(function):
        return set(re.findall(rf"<calrun-(\w+)> +{function}", (shell.directory / "calls").read_text()))

    eventually(lambda: helpers_that_call(r"futex\(\w+, FUTEX_WAIT, 1") == {"transfer", "callback"})
    assert helpers_that_call("sched_yield") == spinners


@on_every_api
def test_a_wait_past_the_time_out_fails_and_says_why(shell, service, api):
    peer, client = api.started(shell), api.started(shell).do("computes()", "hold() and 0")
    assert client("""set_options('{"target.hostSyncTimeout": 0.05}')""") == 0
    assert client("wait()") == client("on_device(4)") == api.lost
    [line] = client.finish()[1].splitlines()
    assert "target.hostSyncTimeout of 0.05 s" in line and peer("computes()") is True


@on(OPENCL, CUDA)
@pytest.mark.parametrize("env, threads", [({}, 1), (pool("dedicated", 3), 3),
                                          (pool("dedicated", "auto"), len(os.sched_getaffinity(0)))],
                         ids=["single", "three", "auto"])
def test_as_many_callbacks_run_at_once_as_there_are_threads(shell, service, api, env, threads):
    client = api.started(shell, env).do("(inside := []) or (go := threading.Event()) and 0",
                                        f"[soon(lambda: inside.append(1) or go.wait()) for _ in range({threads + 1})]")
    eventually(lambda: client("len(inside)") >= threads)
    time.sleep(0.2)
    assert client("len(inside)") == threads
    client.do("go.set()")
    eventually(lambda: client("len(inside)") == threads + 1)


@on(OPENCL, CUDA)
def test_a_waiting_thread_helps_a_collaborative_pool(shell, service, api):
    client = api.started(shell, pool("collaborative", 1)).do(
        "(ran := []) or (go := threading.Event()) and 0", "soon(lambda: ran.append('first') or go.wait())")
    eventually(lambda: client("ran"))
    client.do("(release := hold()) and 0",
              "soon(lambda: ran.append(threading.get_native_id()) or release() or go.set())", "wait()")
    assert client("ran") == ["first", client.process.pid]


@on(OPENCL, CUDA)
@pytest.mark.parametrize("is_aware", [False, True])
def test_a_numa_aware_pool_runs_on_its_nodes_cores(shell, service, api, is_aware):
    own = {min(os.sched_getaffinity(0))}
    nodes = [{int(core.name[3:]) for core in node.glob("cpu[0-9]*")}
             for node in Path("/sys/devices/system/node").glob("node[0-9]*")]
    if not nodes or own in nodes:
        pytest.skip("no NUMA node has two cores")
    client = api.started(shell, pool("dedicated", 1, **{"streamCallbacks.numaAware": is_aware}))
    client.do(f"os.sched_setaffinity(0, {own})", "(cores := []) or soon(lambda: cores.append(os.sched_getaffinity(0)))")
    [cores] = eventually(lambda: client("cores"))
    assert (cores != own and any(cores <= node for node in nodes)) if is_aware else cores == own


# The second launch is posted, and fails.
FAILING = {"cuda": ({"CAL_TEST_CUDA_FAIL": "cuLaunchKernelEx:2:701"}, "error 701"),
           "l0": ({"CAL_TEST_ZE_FAIL": "zeCommandListAppendLaunchKernel:2:0x70000002"}, "error 0x70000002"),
           "ocl": ({"OPENCL_LAYERS": BUILD / "tests/libfailing_layer.so"}, "error -5")}


def about_to_fail(shell, api, values):
    env, error = FAILING[api.name]
    return api.started(shell, env | options(values)).do("(pair := counter()) and 0", "pair[0]()"), error


@on_every_api
@pytest.mark.parametrize("is_returned", [True, False])
def test_a_deferred_error_is_returned_or_only_logged(shell, service, api, is_returned):
    client, error = about_to_fail(shell, api, {"debug.exceptOnDeviceError": is_returned})
    assert (client("pair[0]()"), client("pair[1]()")) == (None, error if is_returned else 1)
    assert "an earlier" in client.finish()[1]


@on_every_api
def test_with_checks_at_each_launch_the_error_comes_from_the_launch(shell, service, api):
    client, error = about_to_fail(shell, api, {"debug.checkForDeviceErrorAtRun": "true"})
    assert client("pair[0]()") == error


PROGRAM = """#include <calrun.h>
#include <stdio.h>
int main(int count, char** words) {
  int index;
  for (index = 1; index < count; ++index) printf("%d ", cal_set_runtime_options(words[index]));
  return 0;
}"""


def test_the_variable_overrides_the_call_and_the_call_the_file(shell):
    shell.output("cc", "-xc", "-std=c89", "-pedantic", "-Wall", "-Werror", "-Dinline=", f"-I{SOURCE}/shim/include", "-",
                 "-o", "set", input=PROGRAM)
    (shell.directory / "file").write_text(pool("dedicated", 2)["CAL_RUNTIME_OPTIONS"])
    # Only a pool takes threads, so the verdict shows which mode has won.
    calls = ['{"streamCallbacks.numWorkerThreads": 4}', '{"streamCallbacks.multiThreadMode": "singleThread"}', "{"]
    assert shell.output("./set", *calls) == "1 1 1 "
    assert shell.output("calrun", "./set", *calls) == "-1 0 -1 "
    assert shell.output("calrun", "--options", "file", "./set", *calls) == "0 -1 -1 "
    env = options({"streamCallbacks.multiThreadMode": "collaborative"})
    assert shell.output("calrun", "--options", "file", "./set", *calls, env=env) == "0 0 -1 "


CLEAN = '{\n  "target.syncMethod": "polling",\n  "target.syncPollPeriodUs": 5\n}'


@pytest.mark.parametrize("text", [CLEAN, "\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN + "\n\n \n",
                                  CLEAN.replace("5", '" 5" // typed')])
def test_an_options_file_reads_the_same_however_it_was_saved(shell, text):
    (shell.directory / "file").write_bytes(text.encode())
    read = shell.output("calrun", "--options", "file", "printenv", "CAL_INTERNAL_OPTIONS")
    assert json.loads(read) == {"target.syncMethod": "polling", "target.syncPollPeriodUs": "5"}


@pytest.mark.parametrize("contents, cause", [
    (CLEAN.replace("5", "5,").encode(), "line 4, column 1"), (CLEAN.encode("utf-16"), "not UTF-8"),
    (b"[]", "not a JSON object"),
    (b"", "line 1, column 1"), (b'{"target.synMethod": 1}', "nearest is target.syncMethod"),
    (b'{"target.syncMethod": "fast"}', "polling, hybrid"), (b'{"target.hostSyncTimeout": -1}', "seconds"),
    (b'{"target": {"syncMethod": "polling"}}', "must be one value"), (b'{"a": 1, "a": 2}', "given twice"),
    (b'{"streamCallbacks.numWorkerThreads": 2}', "must be 0"), (b'{"streamCallbacks.numaAware": true}', "needs"),
    (None, "No such file"),
])
def test_a_bad_options_file_stops_the_command_and_names_the_cause(shell, contents, cause):
    if contents is not None:
        (shell.directory / "file").write_bytes(contents)
    result = shell.run("calrun", "--options", "file", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "") and cause in result.stderr


@on(OPENCL)
def test_a_bad_variable_in_a_joined_shell_fails_the_first_call(shell, service, api):
    client = api.console(shell, {"CAL_RUNTIME_OPTIONS": "{nope"})
    assert client("start()").startswith("error") and "CAL_RUNTIME_OPTIONS: parse error at line 1" in client.error_line()


@pytest.mark.parametrize("flag, value", [("--memory-limit", "4"), ("--memory-limit", "101%"), ("--memory-limit", "4X"),
                                         ("--memory-limit", ""), ("--priority", "top"), ("--use-gpu", "maybe"),
                                         ("--memory-limit", "4096"), ("--device", "0,x"), ("--idle-timeout", "10x")])
def test_a_bad_value_of_a_flag_is_named(shell, flag, value):
    result = shell.run("calrun", flag, value, "true")
    assert result.returncode == 125 and f"{flag} '{value}' is not valid; it takes" in result.stderr


@on(CUDA)
@pytest.mark.parametrize("dedicated", ["0", "1"])
def test_staged_copies_keep_their_order_on_either_stream(shell, service, api, tmp_path, dedicated):
    report = tmp_path / "report"
    client = api.started(shell, {"CAL_DEDICATED_STREAMS": dedicated, "CAL_TEST_CUDA_REPORT": report})
    client.do("(memory := on_device(3 << 20))", "upload(memory, b'a' * (1 << 20))", "wait()",
              "(release := hold()) and 0",
              "cu('MemsetD8Async', memory, ord('b'), 3 << 20, 0)", "threading.Timer(0.1, release).start()")
    assert client("set(download(memory, 3 << 20))") == {ord("b")}
    assert len({stream for _, stream in reported(report, "copy-on")}) == 1 + int(dedicated)


@on(CUDA)
@pytest.mark.parametrize("sync, is_on_host", [("1", True), ("0", False), ("device", False)])
def test_a_dedicated_stream_is_ordered_on_the_host_or_on_the_device(shell, service, api, sync, is_on_host):
    client = api.started(shell, {"CAL_DEDICATED_STREAMS": "1", "CAL_EVENT_SYNC": sync})
    client.do("(memory := on_device(2 << 20))", "upload(memory, bytes(2 << 20))", "wait()", "(release := hold()) and 0")
    before = status_of(shell, client)
    client.send("cu('MemcpyHtoDAsync_v2', memory, bytes(2 << 20), 2 << 20, 0)")
    grown = eventually(lambda: {key for key in ("waits", "bytes_moved")
                                if status_of(shell, client)[key] != before[key]})
    assert grown == {"waits" if is_on_host else "bytes_moved"}
