"""Random calls from several threads give the same status codes and data forwarded as bare.

PROPERTY_SEEDS=FIRST-LAST picks other seeds. `property-API SEED [STEPS]` prints one transcript.
"""

import os
import random
import re
import signal
import time
from itertools import zip_longest

import pytest

from support.apis import SMALL_GPU
from support.cuda import needs_cuda, started
from support.harness import BUILD, PATIENCE, eventually, joined

DRIVERS = BUILD / "tests/drivers"
# The variables of a bare run, and of a forwarded one.
ENVIRONMENTS = {
    "opencl": ({}, {}),
    "cuda": ({"LD_LIBRARY_PATH": DRIVERS / "bare"}, {"CAL_CUDA_DRIVER": DRIVERS / "libcuda_test.so"}),
    "level-zero": ({"ZE_ENABLE_ALT_DRIVERS": DRIVERS / "libze_test.so"}, {"CAL_L0_DRIVER": DRIVERS / "libze_test.so"}),
}
FIRST, _, LAST = os.environ.get("PROPERTY_SEEDS", "1-3").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1)
bare_transcripts = {}


@pytest.fixture(params=ENVIRONMENTS)
def api(request):
    if not all(driver.exists() for driver in ENVIRONMENTS[request.param][1].values()):
        pytest.skip(f"{request.param} was left out of this build")
    return request.param


def bare(shell, api, seed):
    if (api, seed) not in bare_transcripts:
        bare_transcripts[api, seed] = shell.output(f"property-{api}", str(seed), env=ENVIRONMENTS[api][0])
    return bare_transcripts[api, seed]


def compare(shell, api, seed, env):
    require_same(shell, api, seed, shell.output("calrun", f"property-{api}", str(seed), env=ENVIRONMENTS[api][1] | env))


def require_same(shell, api, seed, transcript):
    expected, forwarded = bare(shell, api, seed).splitlines(), transcript.splitlines()
    for index, (left, right) in enumerate(zip_longest(expected, forwarded)):
        if left != right:
            before = "".join(f"           {line}\n" for line in expected[max(index - 5, 0):index])
            pytest.fail(f"property-{api} {seed}, line {index + 1}:\n{before}bare       {left}\nforwarded  {right}",
                        pytrace=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sequence_has_the_same_transcript_forwarded(shell, api, seed):
    compare(shell, api, seed, {})


def test_a_sequence_has_the_same_transcript_when_every_call_waits(shell, api):
    compare(shell, api, SEEDS[0], {"CAL_ASYNC_CALLS": 0})


def disturbed(shell, api, seed, env, disturb):
    """Calls `disturb` with the client at random points of its sequence, and counts the times that it says yes."""
    draw, count, transcript = random.Random(seed), 0, shell.directory / "transcript"
    with transcript.open("w") as output, (errors := shell.directory / "errors").open("w") as error_output:
        client = shell.start(*joined(f"property-{api}", str(seed)), env=ENVIRONMENTS[api][1] | env, stdout=output,
                             stderr=error_output)
    deadline, took = time.monotonic() + 4 * PATIENCE, 0
    # On busy cores it needs longer pauses to get on.
    while time.sleep(draw.uniform(0, max(0.06, took - 0.06))) or client.poll() is None:
        assert (start := time.monotonic()) < deadline, "it hangs"
        count += disturb(client.pid)
        took = time.monotonic() - start
    # It may write to mapped memory between its copy and its stop, and must then be lost. Such a run does not count.
    if "shares with kernels has changed since it was copied" in errors.read_text():
        return 0
    assert client.returncode == 0, errors.read_text()
    require_same(shell, api, seed, transcript.read_text())
    return count


@pytest.mark.parametrize("seed", SEEDS)
def test_suspensions_at_random_points_change_nothing(shell, service, api, seed):
    def suspend_and_resume(pid):
        return [shell.run("calrun", order, str(pid)).returncode for order in ("--suspend", "--resume")] == [0, 0]

    env = {"CAL_SUSPEND_AFTER": "1h"} | (SMALL_GPU | {"CAL_TEST_GPU_MEGABYTES": 4096} if api == "opencl" else {})
    assert disturbed(shell, api, seed, env, suspend_and_resume) > 0


def test_neither_do_deaths_of_the_worker_wherever_a_stopped_client_has_a_copy(shell, service):
    def kill_worker(pid):
        os.kill(pid, signal.SIGSTOP)
        time.sleep(0.1)
        copied = [worker["pid"] for worker in shell.status()["workers"] for client in worker["clients"]
                  if client["survives_worker"]]
        for worker in copied:
            os.kill(worker, signal.SIGKILL)
            eventually(lambda: worker not in [each["pid"] for each in shell.status()["workers"]])
        os.kill(pid, signal.SIGCONT)
        return len(copied)

    env = {"CAL_COPY_AFTER": "1ms"} | SMALL_GPU | {"CAL_TEST_GPU_MEGABYTES": 4096}
    print(deaths := sum(disturbed(shell, "opencl", seed, env, kill_worker) for seed in SEEDS))
    assert deaths > 0


def test_sequences_differ_by_seed_and_hold_successes_errors_and_data(shell, api):
    transcripts = [bare(shell, api, seed) for seed in (1, 2)]
    assert transcripts[0] != transcripts[1]
    for transcript in transcripts:
        codes = re.findall(r"\) = (-?\d+)$", transcript, re.MULTILINE)
        assert len(codes) / 2 < codes.count("0") < len(codes) * 0.95
        assert len(set(codes)) > 5
        assert len(set(re.findall(r"digest .*", transcript))) > 50


@needs_cuda
@pytest.mark.parametrize("seed", SEEDS)
def test_by_the_drivers_own_account_a_workload_never_holds_more_than_its_limit(shell, service, seed):
    limit, draw, uncached = 64 << 20, random.Random(seed), {"CAL_MEMORY_CACHE": 0}
    outsider = started(shell, uncached | {"CAL_INTERNAL_ACCOUNT": "another"})
    clients = [started(shell, uncached | {"CAL_MEMORY_LIMIT": "64M"}).do(
        "cu('MemPoolSetAttribute', get('DeviceGetDefaultMemPool', 0), 4, byref(c_uint64(-1)))",
        "(held := [], stream := get('StreamCreate', 1))") for _ in range(3)]
    unused, refusals = outsider("free_memory()"), 0
    for _ in range(200):
        size = draw.randint(1, 12) << 21
        refusals += "error 2" == draw.choice(clients)(draw.choice([
            f"held.append(on_device({size}))", f"held.append(get('MemAllocAsync', {size}, stream))",
            "held and cu('MemFreeAsync', held.pop(0), stream)", "held and (wait() or free(held.pop()))", "wait()",
            "cu('MemPoolTrimTo', get('DeviceGetDefaultMemPool', 0), 0)"]))
        assert unused - outsider("free_memory()") <= limit
    assert 0 < refusals < 70
    for client in clients:
        client.finish()
    eventually(lambda: outsider("free_memory()") >= unused)
