"""Random calls from several threads give the same status codes and data forwarded as bare.

PROPERTY_SEEDS=FIRST-LAST picks other seeds. `property-API SEED [STEPS]` prints one transcript.
"""

import os
import random
import re
from itertools import zip_longest

import pytest

from support.cuda import needs_cuda, started
from support.harness import BUILD, eventually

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
    expected = bare(shell, api, seed).splitlines()
    forwarded = shell.output("calrun", f"property-{api}", str(seed), env=ENVIRONMENTS[api][1] | env).splitlines()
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
