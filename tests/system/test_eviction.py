"""What an operator can do about clients, and what they then see."""

import os
import signal

from support.apis import OPENCL, holdings_of, on, on_every_api
from support.harness import PATIENCE, eventually


@on_every_api
def test_an_evicted_client_gets_errors_and_the_reason_and_what_it_held_is_back_at_once(shell, service, api):
    peer = api.started(shell).do("computes()")
    before = holdings_of(service.worker()["pid"])
    evicted = api.started(shell).do("(pair := counter()) and 0", "pair[0]()", "pair[0]()", "on_host(1 << 26)")
    result = shell.run("calrun", "--kill", str(evicted.process.pid))
    assert (result.returncode, result.stdout, result.stderr, service.worker()["sessions"]) == (0, "", "", 1)
    assert evicted("pair[0]()") == evicted("pair[1]()") == api.lost
    [line] = evicted.finish()[1].splitlines()
    assert "evicted with calrun --kill" in line and evicted.process.returncode == 0
    eventually(lambda: holdings_of(service.worker()["pid"]) == before)
    assert peer("computes()") is True


@on(OPENCL)
def test_evicting_a_client_whose_kernel_never_ends_says_what_stays(shell, service, api):
    peer, evicted = api.started(shell), api.started(shell).do("hold() and 0")
    evicted.send("wait()")
    assert "its memory stays until worker" in shell.run("calrun", "--kill", str(evicted.process.pid)).stderr
    assert evicted.answer() == api.lost and peer("computes()") is True


def test_evicting_a_process_that_is_no_client_is_an_error(shell, service):
    result = shell.run("calrun", "--kill", str(os.getpid()))
    assert result.returncode == 125 and f"process {os.getpid()} is no client" in result.stderr


@on_every_api
def test_a_forced_quit_ends_a_drain_and_the_waits_of_its_clients(shell, service, api):
    client = api.started(shell).do("hold() and 0")
    client.send("wait()")
    draining = shell.start("calrun", "-q")
    eventually(lambda: "told to quit" in api.console(shell).do("outcome_of(start) and 0").finish()[1])
    shell.output("calrun", "-q", "--force")
    assert client.answer() == api.lost and "it was stopped" in client.finish()[1]
    assert [draining.wait(PATIENCE), service.process.wait(PATIENCE)] == [0, 0]
    shell.await_nothing_left()


@on_every_api
def test_the_very_next_launch_fails_once_the_worker_has_died(shell, service, api):
    client = api.started(shell, {"CAL_COPY_AFTER": "off"})
    client.do("(pair := counter()) and 0", "pair[0]()", "pair[0]()", "pair[1]()")
    os.kill(worker := service.worker()["pid"], signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{worker}"))
    assert client("pair[0]()") == api.lost
    [line] = client.finish()[1].splitlines()
    assert "died of signal 9" in line and "had work running" not in line


@on_every_api
def test_without_its_supervisor_a_worker_ends_with_its_last_client_though_a_kernel_still_runs(shell, service, api):
    client = api.started(shell).do("hold() and 0", "on_device(4)")
    service.process.kill()
    service.process.wait()
    client.do("on_device(4)").finish()
    eventually(lambda: not shell.processes())
