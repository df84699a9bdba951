"""Device time, `--compute-limit`, and `--set`."""

import time

import pytest

from support.apis import OPENCL, on_every_api, status_of
from support.harness import eventually

STEP = "(step := (lambda add, read: lambda: [add() for _ in range(20)] and read())(*counter()))()"


def share_taken(shell, clients, seconds=1.0):
    def used():
        return [status_of(shell, client)["device_seconds"] for client in clients]

    start, before = time.monotonic(), used()
    for client in clients:
        client.send(f"repeat({seconds}, step)")
    assert all(client.answer() > 0 for client in clients)
    return max(after - earlier for after, earlier in zip(used(), before)) / (time.monotonic() - start)


@on_every_api
def test_device_time_runs_while_a_kernel_does(api, shell, service, route):
    client = api.started(shell).do(STEP, "(let_go := hold()) and None")
    eventually(lambda: status_of(shell, client)["device_seconds"] > 0.3)
    client.do("let_go()", "wait()" if route == "direct" else "0")

    def stands_still():
        before = status_of(shell, client)["device_seconds"]
        return time.sleep(0.1) or status_of(shell, client)["device_seconds"] == before

    eventually(stands_still)
    assert "calrun_client_device_seconds_total{" in shell.output("calrun", "--metrics")


@on_every_api
def test_a_workload_keeps_to_its_limit_until_that_is_lifted(api, shell, service, route):
    clients = [api.started(shell, {"CAL_COMPUTE_LIMIT": "5%"}).do(STEP) for _ in range(2)]
    assert status_of(shell, clients[0])["compute_limit"] == 0.05
    assert 0 < share_taken(shell, clients) < 0.15
    shell.output("calrun", "--set", str(clients[0].process.pid), "--compute-limit", "off")
    assert status_of(shell, clients[1])["compute_limit"] is None
    assert share_taken(shell, clients[:1], 0.3) > 0.15


@on_every_api
def test_time_after_its_work_has_ended_is_not_paid_for(api, shell, service, route):
    client = api.started(shell).do("(both := counter()) and both[0]() or both[1]()")
    shell.output("calrun", "--set", str(client.process.pid), "--compute-limit", "50%")
    before = status_of(shell, client)["device_seconds"]
    client.do("both[0]()", "__import__('time').sleep(1)", "both[1]()")
    assert status_of(shell, client)["device_seconds"] - before < 0.5


@on_every_api
def test_set_changes_a_running_workload_and_its_later_clients(api, shell, service, route):
    client = api.started(shell).do("on_device(4096)", "on_device(8 << 20)")
    shell.output("calrun", "--set", str(client.process.pid), "--memory-limit", "10M", "--priority", "high")
    later = api.started(shell)
    for each in (client, later):
        state = status_of(shell, each)
        assert (state["memory_limit"], state["priority"]) == (10 << 20, "high")
        assert each("on_device(4 << 20)") == api.out_of_memory
    shell.output("calrun", "--set", str(later.process.pid), "--memory-limit", "50%")
    client.do("on_device(4 << 20)")
    assert status_of(shell, client)["priority"] == "high"


def test_set_takes_the_pid_of_a_jobs_script(shell):
    job = ("calrun --set $$ --priority low && sh -c '(vector-add stop &) | head -1' && "
           "calrun --status --json; touch stop")
    assert '"priority": "low"' in shell.output("calrun", "sh", "-c", job)


@pytest.mark.parametrize("typed, share", [("30%", 0.3), ("30", 0.3), ("0.3", 0.3), (" 12.5 % ", 0.125), ("100%", None)])
def test_a_share_reads_as_it_is_meant(typed, share, shell, service):
    assert status_of(shell, OPENCL.started(shell, {"CAL_COMPUTE_LIMIT": typed}))["compute_limit"] == share


@pytest.mark.parametrize("arguments, cause", [
    (["--compute-limit", "130%", "true"], "a share such as 30%"),
    (["--compute-limit", "1", "true"], "a share such as 30%"),
    (["--suspend-after", "soon", "true"], "a duration"), (["--set", "1"], "one or more of"),
    (["--set", "1", "--priority", "low", "--group", "a"], "no other option"),
    (["--set", "1", "--priority", "low"], "process 1 is no client")])
def test_what_makes_no_sense_is_refused(arguments, cause, shell, service):
    result = shell.run("calrun", *arguments)
    assert result.returncode == 125 and cause in result.stderr
