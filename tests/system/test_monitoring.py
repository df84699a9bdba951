"""What an operator can see: status, metrics, the live view, traces and the doctor."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from support.apis import CUDA, LEVEL_ZERO, OPENCL, on, on_every_api, status_of
from support.cuda import needs_cuda
from support.harness import BUILD, PATIENCE, Service, eventually, joined, read_line, suspend

HOSTILE = b'a"\\\n\x1b]0;x\x07\xc2\x9b\xff} 1'
LAUNCH = {"ocl": "clEnqueueNDRangeKernel", "cuda": "cuLaunchKernel", "l0": "zeCommandListAppendLaunchKernel"}
MPIRUN = "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"


def as_hostile(*command):
    return "bash", "-c", 'exec -a "$0" "$@"', HOSTILE, *command


def has_only_text(output):
    return not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", output)


@on_every_api
def test_the_status_says_who_uses_the_device_and_how_much(shell, service, api, route):
    idle = api.started(shell)
    busy = api.started(shell, {"OMPI_COMM_WORLD_RANK": 3, "CAL_PRIORITY": "high"}).do("(pair := counter()) and wait()")
    before = status_of(shell, busy)
    busy.do("upload(on_device(5000), bytes(700))", "[pair[0]() for _ in range(25)]", "pair[1]()")
    after = status_of(shell, busy)
    assert [after[field] - before[field] for field in ("memory", "launches", "bytes_moved")] == [5000, 25, 700]
    assert after["waits"] > before["waits"] and api.program in after["command"]
    assert (after["rank"], after["priority"], after["devices"], after["memory_limit"]) == (3, "high", [0], None)
    assert [status_of(shell, idle)[field] for field in ("rank", "memory", "launches")] == [None, 0, 0]
    held = sum(worker["devices"][0]["memory_held"] for worker in shell.status()["workers"])
    assert (held, after["route"]) == (after["memory"], route)
    assert re.search(rf"{busy.process.pid} +3 +high +0 +4.9 KiB +- +[0-9.]+ s +25 .* {route} .*{api.program}",
                     shell.output("calrun", "--status"))


def test_the_status_says_why_workers_are_separate_and_counts_program_cache_hits(shell, service):
    clients = [OPENCL.started(shell, env).do("on_device(4)")
               for env in ({}, {}, {"CAL_GROUP": "g"}, {"POCL_AFFINITY": 0})]
    assert [status_of(shell, client)["program_cache_hits"] for client in clients] == [0, 1, 0, 0]
    assert {tuple(worker["separate_by"]) for worker in shell.status()["workers"]} == {("POCL_AFFINITY", "group")}


def test_the_status_of_a_jobs_service_can_be_found_from_outside(shell):
    read_line(shell.start("calrun", "vector-add", shell.stop_file))
    [socket] = re.findall(r"CAL_LISTENER_SOCKET_PATH to (.*)", shell.run("calrun", "--status").stderr)
    assert len(shell.status(socket)["workers"]) == 1


def test_a_clients_names_stay_text_and_promtool_accepts_the_metrics(shell, service):
    client = shell.start(*joined(*as_hostile("vector-add", shell.stop_file)), env={"CAL_GROUP": 'g"\\\x1b[2J\nh'})
    read_line(client)
    assert service.worker()["clients"][0]["command"].startswith(HOSTILE.decode(errors="replace"))
    outputs = [shell.output("calrun", *flags) for flags in (["--status"], ["--status", "--json"], ["--metrics"])]
    assert all(map(has_only_text, outputs))
    assert re.search(rf'^calrun_client_launches_total{{.*pid="{client.pid}".*}} [1-9]\d*$', outputs[2], re.MULTILINE)
    promtool = shutil.which("promtool", path=BUILD / "test-tools/prometheus/usr/bin") or "promtool"
    assert shell.run(promtool, "check", "metrics", input=outputs[2]).returncode == 0
    assert shell.run(promtool, "check", "metrics", input=outputs[2].replace('\\"', '"')).returncode != 0


def test_the_live_view_fits_a_real_terminal_shows_rates_and_leaves_it_as_it_was(shell, service, route):
    def tmux(*arguments):
        return shell.output("tmux", "-S", "tmux", "-f", "/dev/null", *arguments)

    def screen():
        return tmux("capture-pane", "-p")

    client = shell.start(*joined(*as_hostile("vector-add", shell.stop_file)))
    tmux("new-session", "-d", "-x", "120", "-y", "10", "stty -g; calrun --top; echo status $?; stty -g; cat")
    eventually(lambda: re.search(rf'{client.pid} +- +normal +0 .* [1-9]\d* .* a"\\\?\?\]0;x', screen()))
    assert tmux("display-message", "-p", "#{pane_title}") != "x\n"
    tmux("resize-window", "-x", "30", "-y", "3")
    eventually(lambda: re.fullmatch(r"calrun service.*\n(worker|process).*\nand \d more lines\n", screen()))
    tmux("resize-window", "-x", "200", "-y", "10")
    tmux("send-keys", "q")
    before, status, after = eventually(lambda: len(lines := tmux("capture-pane", "-pJS", "-").strip().splitlines()) == 3
                                       and lines)
    assert (status.strip(), before.strip()) == ("status 0", after.strip())
    assert "needs a terminal" in shell.run("calrun", "--top").stderr


def events_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    return {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}, [event for event in events
                                                                                             if event["ph"] == "X"]


@on_every_api
def test_the_trace_and_summary_have_every_call_also_of_a_program_that_is_killed(shell, api, route):
    client = api.started(shell, api.forwarded | dict.fromkeys(api.bare),
                         prefix=("calrun", "--trace", "trace", "--summary"))
    pid = client.do("(pair := counter()) and 0", "[pair[0]() for _ in range(5000)]", "pair[1]()")("os.getpid()")
    client.send("os.kill(os.getpid(), 9)")
    output, summary = client.finish()
    assert (output, client.process.returncode) == ("", -signal.SIGKILL)
    tracks, calls = events_in(shell.directory / "trace")
    launches = [call for call in calls if call["name"] == LAUNCH[api.name]]
    assert (list(tracks), len(launches)) == ([pid], 5000)
    assert ["round_trips" in call["args"] for call in launches[:2]] == [route == "shared", False]
    assert {call["args"]["kernel"] for call in launches} == {"increment"}
    assert re.search(r" 5000 +\S+ +\d+ +increment\n", summary)
    assert all(first["ts"] + first["dur"] <= second["ts"] + 1e-3 for first, second in zip(launches, launches[1:]))
    costliest, _, round_trips = summary.partition("forced a round trip")
    assert f"{len(calls)} call(s) in 1 process" in costliest
    assert re.search(rf" 5000 +\S+ +{'[1-4]' if route == 'shared' else 0} +{LAUNCH[api.name]}\n", costliest)
    assert ("try --route shared" in summary) == (route == "direct" and api is CUDA)
    assert all(int(line.split()[3]) > 0 for line in round_trips.splitlines()[2:] if route == "shared")
    shell.await_nothing_left()


def test_the_summary_has_a_json_form(shell, route):
    summary = json.loads(shell.run("calrun", "--summary", "--json", "vector-add").stderr)
    functions = {each["name"]: each["calls"] for each in summary["functions"]}
    assert summary["processes"] == 1 and summary["calls"] == sum(functions.values())
    assert [each["calls"] for each in summary["kernels"]] == [functions["clEnqueueNDRangeKernel"]]


def test_ranks_add_a_track_each_to_one_trace_and_a_new_run_starts_afresh(shell, route):
    for _ in range(2):
        shell.output(*MPIRUN, "calrun", "-s", "--trace", "trace", "vector-add")
        tracks, calls = events_in(shell.directory / "trace")
        assert sorted(tracks.values()) == [f"rank {rank}: vector-add" for rank in range(3)]
        assert len(set(Counter(call["pid"] for call in calls).values())) == 1


def test_one_rank_can_be_traced_while_the_summary_covers_all(shell):
    result = shell.run("calrun", "--trace", "trace", "--summary", *MPIRUN, *as_hostile("vector-add"),
                       env={"CAL_RUNTIME_OPTIONS": '{"profiler.replicaToProfile": 1}'})
    [track] = events_in(shell.directory / "trace")[0].values()
    assert track.startswith('rank 1: a"\\??]0') and re.search(r" 3 +\S+ +3 +clBuildProgram", result.stderr)


def test_a_traced_command_keeps_its_status_and_gets_signals_and_a_bad_file_stops_it(shell):
    assert shell.run("calrun", "--trace", "trace", "sh", "-c", "exit 7").returncode == 7
    assert events_in(shell.directory / "trace") == ({}, [])
    job = shell.start("calrun", "--summary", "sh", "-c", "trap 'exit 9' TERM; echo ready; while sleep 0.05; do :; done",
                      stderr=subprocess.DEVNULL)
    read_line(job)
    job.terminate()
    assert job.wait(PATIENCE) == 9
    for file, output in [("missing/trace", ""), ("/dev/full", "ran\n")]:
        result = shell.run("calrun", "--trace", file, "echo", "ran")
        assert (result.returncode, result.stdout) == (125, output)
        assert f"cannot write the trace to {file}" in result.stderr


@on_every_api
def test_at_info_level_one_line_of_a_worker_describes_its_device(shell, api):
    service = Service(shell, shell.start("calrun", "-p", stderr=subprocess.PIPE, env={"CAL_MAX_VERBOSITY": "info"}))
    for _ in range(2):
        api.started(shell).do("computes()").finish()
    shell.output("calrun", "-q")
    assert len(re.findall(r"worker \d+ uses .+: compute mode default, \S+ .iB of \S+ GiB free",
                          service.process.communicate()[1])) == 1


def section_of(report, api):
    title = {"ocl": "OpenCL", "cuda": "CUDA", "l0": "Level Zero"}[api.name]
    return re.search(rf"^{title}\n((?: .*\n)+)", report, re.MULTILINE)[1]


@on_every_api
def test_the_doctor_runs_a_kernel_through_each_api_that_is_present(shell, api):
    section = section_of(shell.output("calrun", "--doctor", env=api.forwarded), api)
    assert section.count("trying large transfers") >= 2
    assert "driver: " in section and "device 0: " in section and "a kernel runs through the service" in section
    assert shell.run("calrun", "--has", api.name).returncode == 0


@pytest.mark.parametrize("env, advice", [
    ({"OCL_ICD_VENDORS": "/nonexistent"}, "pocl-opencl-icd"),
    ({"CAL_RUNTIME_OPTIONS": "{"}, "PROBLEM  CAL_RUNTIME_OPTIONS"),
    pytest.param({"CAL_CUDA_DRIVER": "/nonexistent.so"}, "PROBLEM  to use it, install NVIDIA's driver",
                 marks=needs_cuda),
    pytest.param(CUDA.forwarded | {"CAL_TEST_CUDA_FAIL": "cuLaunchKernelEx:1:701"},
                 "cuLaunchKernel fails with error 701", marks=needs_cuda),
])
def test_the_doctor_says_what_is_wrong_and_fails(shell, env, advice):
    result = shell.run("calrun", "--doctor", env=env)
    assert result.returncode == 1 and advice in result.stdout


@on(CUDA)
def test_the_doctor_names_the_compute_mode_and_low_limits(shell, api, tmp_path):
    report = shell.output("prlimit", "--nofile=512", "calrun", "--doctor",
                          env=api.forwarded | {"CAL_TEST_CUDA_EXCLUSIVE": tmp_path})
    assert "compute mode exclusive-process" in report and "open files: 512; each client takes three" in report


@on(CUDA)
def test_the_doctors_ptx_is_accepted_by_nvidias_assembler(shell, api):
    [ptx] = re.findall(rb"\.version 6[^\0]*", (BUILD / "lib/calrun/calrun-probe").read_bytes())
    (shell.directory / "fill.ptx").write_bytes(ptx)
    shell.output("ptxas", "-arch=sm_90", "fill.ptx", "-o", "fill.cubin")
    assert b"fill" in (shell.directory / "fill.cubin").read_bytes()


@needs_cuda
@on_every_api
def test_a_worker_built_with_nvtx_names_a_range_for_each_command_by_client(shell, api):
    for part in ("bin", "lib"):
        shutil.copytree(BUILD / part, shell.directory / part, symlinks=True)
    shutil.copy(BUILD / "tests/worker-with-nvtx", shell.directory / "lib/calrun/calrun-worker")
    env = api.forwarded | dict.fromkeys(api.bare) | {"NVTX_INJECTION64_PATH": BUILD / "tests/libnvtx_listener.so"}
    client = api.started(shell, env, prefix=("bin/calrun",)).do("computes()")
    lines = client.finish()[1].splitlines()
    assert all(line.startswith(f"begin client {client.process.pid} ") for line in lines[::2])
    assert set(lines[1::2]) == {"end"}
    assert any("Launch" in line for line in lines)


@on_every_api
def test_the_status_says_what_a_client_waits_for_and_for_how_long(shell, service, api, route):
    os.mkfifo(shell.directory / "fifo")
    client = api.started(shell).do("in_background(lambda release=hold(): (open('fifo').read(), release()))")
    assert status_of(shell, client)["waiting_for"] is status_of(shell, client)["waiting_seconds"] is None
    client.send("wait()")
    eventually(lambda: (status_of(shell, client)["waiting_seconds"] or 0) > 0.5)
    assert re.search(rf"process {client.process.pid} has waited \d+\.\d s for the device",
                     shell.output("calrun", "--status"))
    (shell.directory / "fifo").write_text("x")
    assert client.answer() is None
    eventually(lambda: status_of(shell, client)["waiting_for"] is None)
    assert client.finish() == ("", "")


@on(OPENCL)
def test_a_wait_that_calrun_holds_up_is_said_once(shell, service, api):
    source = b'kernel void k(volatile global int* flag) { while (*flag == 0) {} printf("x"); }'
    holder, waiter = api.started(shell), api.started(shell)
    holder.do(f"launcher('k', flag := on_host(), {source})()")
    waiter.do("ctypes.memset(flag := on_host(), 1, 1)", f"launcher('k', flag, {source})()").send("wait()")
    stalled = api.started(shell, {"CAL_GROUP": "stopped"})
    [stopped] = [worker["pid"] for worker in shell.status()["workers"] if worker["group"]]
    suspend(stopped)
    stalled.send("wait()")
    assert "has waited 5 s for another client's" in waiter.error_line()
    assert "has taken no command" in stalled.error_line()
    os.kill(stopped, signal.SIGCONT)
    holder.do("ctypes.memset(flag, 1, 1)")
    assert (waiter.answer(), stalled.answer(), waiter.finish(), stalled.finish()) == (None, None, ("x", ""), ("", ""))


@on(OPENCL, LEVEL_ZERO)
def test_probing_for_an_api_that_the_machine_lacks_prints_nothing(shell, service, api):
    env = {"OCL_ICD_VENDORS": "/nonexistent", "ZE_ENABLE_ALT_DRIVERS": "/nonexistent", "CAL_ROUTE": None}
    client = api.console(shell, env | dict.fromkeys(api.forwarded))
    assert client("start()").startswith("error") and client.finish() == ("", "")
