"""The three ways to get a service, on the real driver."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from support.harness import PATIENCE, Service, eventually, joined, read_line

RIGHT = "right result"
MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe")


def assert_eight_clients_share_one_context(shell, lines):
    assert [RIGHT in line and line.endswith("driver in this process: no") for line in lines] == [True] * 8
    [socket] = shell.files()
    [worker] = shell.status(socket)["workers"]
    assert worker["contexts_created"] == 1
    assert len(worker["clients"]) == 8
    assert "libpocl" in Path(f"/proc/{worker['pid']}/maps").read_text()
    assert "libcalrun" not in Path(f"/proc/{worker['pid']}/maps").read_text()
    for pid in [client["pid"] for client in worker["clients"]] + [shell.status(socket)["pid"]]:
        assert "libpocl" not in Path(f"/proc/{pid}/maps").read_text()
    shell.stop_file.touch()


def test_the_check_for_a_loaded_driver_sees_one_in_a_bare_run(shell):
    assert shell.output("vector-add").endswith("driver in this process: yes\n")


def test_a_command_and_its_descendants_share_one_context(shell):
    script = 'for i in 1 2 3 4 5 6 7 8; do vector-add "$0" & pids="$pids $!"; done; for p in $pids; do wait $p; done'
    job = shell.start("calrun", "sh", "-ec", script, shell.stop_file)
    assert_eight_clients_share_one_context(shell, [read_line(job) for _ in range(8)])
    assert job.wait(PATIENCE) == 0
    shell.await_nothing_left()


def test_clients_of_the_per_user_service_share_one_context(shell, service):
    clients = [shell.start(*joined("vector-add", shell.stop_file)) for _ in range(8)]
    assert_eight_clients_share_one_context(shell, [read_line(client) for client in clients])
    assert [client.wait(PATIENCE) for client in clients] == [0] * 8
    assert shell.output("calrun", "-q") == ""
    assert service.process.communicate(timeout=PATIENCE) == ("", "")
    assert service.process.returncode == 0
    shell.await_nothing_left()


def test_mpi_ranks_share_one_context(shell):
    job = shell.start(*MPIRUN, "-n", "8", "calrun", "-s", "vector-add", shell.stop_file)
    assert_eight_clients_share_one_context(shell, [read_line(job) for _ in range(8)])
    assert job.wait(PATIENCE) == 0
    shell.await_nothing_left()


def test_ranks_on_two_hosts_get_a_service_on_each(shell):
    if shell.run("unshare", "--map-root-user", "--uts", "true").returncode != 0:
        pytest.skip("namespaces cannot be made here")
    # In place of ssh. The hosts share their files, as with a home directory, and have their own names and processes.
    agent = shell.directory / "enter-host"
    agent.write_text('#!/bin/sh\nhost=$1; shift\n'
                     'exec unshare --map-root-user --uts --ipc --pid --fork --mount-proc sh -c "hostname $host; $*"\n')
    agent.chmod(0o755)
    rank = 'vector-add "$0" & until [ -e ask ]; do sleep 0.05; done; echo $(calrun --status --json); wait $!'
    # Open MPI 5 crashes if there is no interface but the loopback.
    own_network = "unshare", "--map-root-user", "--net", "sh", "-ec", """
        ip link add name near type veth peer name far
        ip address add 192.0.2.1/24 dev near
        for link in lo near far; do ip link set dev $link up; done
        exec "$@"
    """, "-"
    job = shell.start(*own_network, *MPIRUN, "--mca", "plm_rsh_agent", agent, "--leave-session-attached", "--bind-to",
                      "none", "--host", "node-a:2,node-b:2", "calrun", "-s", "sh", "-c", rank, shell.stop_file)
    assert all(RIGHT in read_line(job) for _ in range(4))
    (shell.directory / "ask").touch()
    seen = [json.loads(read_line(job)) for _ in range(4)]
    ranks = {status["socket"].rpartition(".")[2]: sorted(client["rank"] for client in worker["clients"])
             for status in seen for worker in status["workers"]}
    assert ranks == {"node-a": [0, 1], "node-b": [2, 3]}
    shell.stop_file.touch()
    assert job.wait(PATIENCE) == 0


def test_two_mpi_jobs_with_one_command_line_get_a_service_each(shell):
    for _ in range(2):
        assert RIGHT in read_line(shell.start(*MPIRUN, "-n", "1", "calrun", "-s", "vector-add", shell.stop_file))
    assert len(shell.files()) == 2


def test_a_shared_service_is_not_bound_to_the_core_of_the_rank_that_started_it(shell):
    cores = os.sched_getaffinity(0)
    read_line(shell.start("taskset", "-c", str(min(cores)), "calrun", "-s", "vector-add", shell.stop_file))
    [worker] = shell.status(*shell.files())["workers"]
    assert os.sched_getaffinity(worker["pid"]) >= cores


def test_a_descendant_that_outlives_the_command_is_still_served(shell):
    orphan = "(until [ -e go ]; do sleep 0.05; done; sleep 0.5; vector-add >result 2>&1) >/dev/null 2>&1 &"
    # Returning at all shows that the service holds neither of the command's pipes.
    shell.output("calrun", "sh", "-c", orphan)
    (shell.directory / "go").touch()
    shell.await_nothing_left()
    assert RIGHT in (shell.directory / "result").read_text()


def test_a_nested_calrun_joins_the_outer_service(shell):
    job = shell.start("calrun", "sh", "-c", 'vector-add "$0" & calrun -s calrun vector-add "$0"; wait', shell.stop_file)
    assert RIGHT in read_line(job) and RIGHT in read_line(job)
    [worker] = shell.status(*shell.files())["workers"]
    assert len(worker["clients"]) == 2


def test_no_driver_is_started_for_a_command_that_uses_none(shell):
    assert '"workers": []' in shell.output("calrun", "calrun", "--status", "--json")


def test_calrun_alone_is_the_per_user_service_and_a_second_one_is_refused(shell):
    Service(shell, shell.start("calrun"))
    second = shell.run("calrun", "-p")
    assert second.returncode == 125
    assert "already runs" in second.stderr
    assert RIGHT in shell.output(*joined("vector-add"))


def test_the_socket_of_a_killed_service_is_replaced(shell, service):
    service.process.kill()
    service.process.wait()
    assert len(shell.files()) == 1
    Service(shell, shell.start("calrun", "-p"))
    assert RIGHT in shell.output(*joined("vector-add"))


def test_quit_lets_clients_finish_and_takes_no_new_ones(shell, service):
    client = service.start_computing()
    quitting = shell.start("calrun", "-q")
    eventually(lambda: "told to quit" in shell.run(*joined("vector-add")).stderr)
    assert quitting.poll() is None
    assert [listed["pid"] for listed in service.worker()["clients"]] == [client.pid]
    shell.stop_file.touch()
    assert [process.wait(PATIENCE) for process in (client, quitting, service.process)] == [0, 0, 0]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_per_user_service_and_its_workers(shell, service, stop):
    shell.output(*joined("vector-add"))
    service.process.send_signal(stop)
    assert service.process.wait(PATIENCE) == 0
    shell.await_nothing_left()


def test_the_socket_variable_steers_service_clients_and_flags_alike(shell):
    shell.env["CAL_LISTENER_SOCKET_PATH"] = "own.socket"
    service = Service(shell, shell.start("calrun", "-p"))
    assert (shell.directory / "own.socket").is_socket()
    assert RIGHT in shell.output(*joined("vector-add"))
    assert RIGHT in shell.output("calrun", "vector-add")
    shell.output("calrun", "-q")
    assert service.process.wait(PATIENCE) == 0
    assert not (shell.directory / "own.socket").exists()


def test_a_file_in_the_place_of_the_socket_is_left_alone(shell):
    (shell.directory / "notes").write_text("precious")
    result = shell.run("calrun", "true", env={"CAL_LISTENER_SOCKET_PATH": "notes"})
    assert result.returncode == 125
    assert "is no socket" in result.stderr
    assert (shell.directory / "notes").read_text() == "precious"


@pytest.mark.parametrize("name", ["with spaces " + "x" * 150, "missing/runtime", None])
def test_any_runtime_directory_will_do(shell, name):
    directory = name and shell.directory / name
    if name and "/" not in name:
        directory.mkdir()
    assert RIGHT in shell.output("calrun", "vector-add", env={"XDG_RUNTIME_DIR": directory, "TMPDIR": shell.runtime})


def test_groups_and_driver_settings_choose_the_worker(shell, service):
    for env in [{}, {"OMPI_COMM_WORLD_RANK": 1}, {"CAL_GROUP": "other"}, {"CAL_DRIVER_ENV": "OWN", "OWN": 1}]:
        service.start_computing(env=env)
    assert re.search(" on (basic|cpu-minimal)", shell.output(*joined("vector-add"), env={"POCL_DEVICES": "basic"}))
    socket = shell.status()["socket"]
    assert RIGHT in shell.output("calrun", "--group", "flag", "vector-add", env={"CAL_LISTENER_SOCKET_PATH": socket})
    workers = shell.status()["workers"]
    assert sorted(worker["group"] for worker in workers) == ["", "", "", "flag", "other"]
    assert max(len(worker["clients"]) for worker in workers) == 2


def test_clients_that_print_at_once_each_get_their_own_output(service):
    clients = [service.start_scenario("print") for _ in range(5)]
    for client in clients:
        print(file=client.stdin, flush=True)
    # Its turn must pass on.
    read_line(clients[-1])
    clients.pop().kill()
    for client in clients:
        assert client.communicate(timeout=PATIENCE)[0] == "".join(f"{client.pid} {round}\n" for round in range(300))


def test_clients_that_build_one_program_compile_it_once(shell):
    script = "for i in 1 2 3 4; do vector-add & done; wait; vector-add"
    result = shell.run("calrun", "sh", "-c", script, env={"CAL_MAX_VERBOSITY": "debug"})
    assert (result.stdout.count(RIGHT), result.stderr.count("compiling a program")) == (5, 1)


def test_contexts_on_the_same_devices_in_another_order_are_one(shell, service):
    script = """
import sys, pyopencl as cl
devices = cl.get_platforms()[0].get_devices()[::int(sys.argv[1])]
context = cl.Context(devices)
program = cl.Program(context, "kernel void k() {}").build(cache_dir=False)
assert len(devices) == 2 and context.devices == program.devices == devices
"""
    for order in ("1", "-1"):
        shell.output(*joined("/usr/bin/python3", "-c", script, order), env={"POCL_DEVICES": "basic pthread"})
    assert service.worker()["contexts_created"] == 1
