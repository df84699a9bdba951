"""The shared route on OpenCL drivers that differ from PoCL 3.1 in all that the specification leaves open."""

import re
import signal
import sys

import pytest

from support.apis import OPENCL
from support.harness import BUILD, SOURCE
from support.opencl_drivers import intel, oclgrind, pocl7, rusticl, using

LAYER = BUILD / "tests/libawkward_layer.so"
LAZY, BLOCKING_FLUSH, BY_BATCH, ONE_QUEUE, LATE_CALLBACKS, ON_CALLER, DISCRETE, NO_USER_EVENTS = (
    1 << bit for bit in range(8))
SEEDS = [LAZY | BY_BATCH | ONE_QUEUE | LATE_CALLBACKS, BLOCKING_FLUSH | ON_CALLER, ONE_QUEUE | ON_CALLER | DISCRETE,
         127]


def awkward(seed):
    return {"OPENCL_LAYERS": LAYER, "CAL_TEST_AWKWARD": seed}


def has_driver_crashed(run):
    return "PTHREAD ERROR in " in run.stderr or "died of signal 11" in run.stderr or run.returncode == -signal.SIGSEGV


def digests(transcript):
    return re.findall(r".*digest.*", transcript)


@pytest.mark.parametrize("driver, least", [(rusticl, 75), (oclgrind, 65), (pocl7, 105)])
def test_what_passes_bare_of_our_tests_and_piglits_passes_shared(shell, driver, least):
    # Fine-grained SVM is withheld on GPUs.
    own = "calrun: (?!Svm)" if driver is rusticl else "calrun: "
    compare = SOURCE / "tests/system/suites/compare.py"
    output = shell.output(sys.executable, "-B", compare, "--calrun", BUILD / "bin/calrun",
                          "--own", BUILD / "tests/api-tests", "--piglit", "--only", f"^({own}|piglit: api@)",
                          "--timeout", "60", "--bare-timeout", "6", env=using(shell, driver), timeout=500)
    passes = dict(re.findall(r"\| (\w+) \| \d+ \| (\d+) \|", output))
    assert int(passes["calrun"]) >= least and int(passes["piglit"]) >= 20, output


@pytest.mark.parametrize("seed", ["1", "2"])
def test_random_calls_give_the_same_on_pocl_7(shell, seed):
    env = using(shell, pocl7)

    def transcript(*prefix):
        # Bare too, about one run in fifteen ends when PoCL 7 uses a buffer that it has freed, in any of several places.
        runs = (shell.run(*prefix, "property-opencl", seed, env=env) for _ in range(8))
        result = next(run for run in runs if not has_driver_crashed(run))
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    assert transcript("calrun") == transcript()


# Its codes for some bad calls are not the specification's, and in long sequences its bare data differs from PoCL's.
@pytest.mark.parametrize("seed", ["1", "2", "3", "4"])
def test_random_calls_give_the_same_data_on_rusticl(shell, seed):
    command, env = ("property-opencl", seed, "25"), using(shell, rusticl)
    # In Mesa 25 a marker can end before an earlier read, and then PoCL is the one that is right.
    right = [digests(shell.output(*command, env=each)) for each in (env, {})]
    assert all(right) and digests(shell.output("calrun", *command, env=env)) in right


@pytest.mark.parametrize("seed", SEEDS)
def test_our_tests_pass_under_the_awkward_layer(shell, seed):
    # No program can do these on such a driver.
    left_out = [*["*WhileAKernelWaitsForTheHost"] * bool(seed & (BLOCKING_FLUSH | ONE_QUEUE)),
                *["*PassABlockedCommand*"] * bool(seed & BY_BATCH)]
    output = shell.output("calrun", "api-tests", f"--gtest_filter=-{':'.join(left_out)}", env=awkward(seed))
    assert output.count("[       OK ]") > 100


# Behind a user event, a blocking flush leaves a bad call's error to the next wait.
@pytest.mark.parametrize("seed", [seed for seed in SEEDS if not seed & BLOCKING_FLUSH])
def test_random_calls_give_the_same_under_the_awkward_layer(shell, seed):
    assert shell.output("calrun", "property-opencl", "1", env=awkward(seed)) == shell.output("property-opencl", "1")


def test_calrun_puts_no_user_event_of_its_own_into_a_queue(shell):
    chosen = "--gtest_filter=BehindATransfer.*:*AWriteTakesWhatAnEarlierRead*:Svm.AKernelSeesWhatEarlier*"
    assert shell.output("calrun", "api-tests", chosen, env=awkward(NO_USER_EVENTS)).count("[       OK ]") >= 7


def test_a_long_kernel_keeps_the_only_callback_thread_and_no_other_client_waits(shell, service):
    holder, other = (OPENCL.started(shell, awkward(LATE_CALLBACKS)) for _ in range(2))
    holder.do("hold() and 0").send("wait()")
    assert other("all(computes() for _ in range(200))") is True


def test_a_trickle_of_commands_does_not_put_off_the_poll_for_a_late_callback(shell, service):
    holder, other = (OPENCL.started(shell, awkward(LATE_CALLBACKS)) for _ in range(2))
    holder.do("hold() and 0").send("wait()")
    trickle = "[(cl('Flush', queue), threading.Event().wait(0.001)) for _ in iter(int, 1)]"
    assert other.do(f"in_background(lambda: {trickle})")("all(computes() for _ in range(20))") is True


def test_versions_are_the_drivers_own_and_each_platform_has_its_extensions(shell):
    def lines(*prefix):
        report = shell.output(*prefix, "clinfo", "--raw", env=using(shell, pocl7, intel))
        return re.findall(r"CL_(?:PLATFORM|DEVICE)_(?:NUMERIC_)?VERSION .*|cl_intel_unified_shared_memory(?= )", report)

    assert lines("calrun") == lines() and any("OpenCL 3.1" in line for line in lines())


def test_ffmpegs_filters_give_the_same_frames_on_rusticl(shell):
    command = ("ffmpeg", "-nostdin", "-v", "error", "-init_hw_device", "opencl=gpu:0.0", "-filter_hw_device", "gpu",
               "-filter_complex", "testsrc=size=1280x720:rate=3:duration=1,format=rgba,hwupload,unsharp_opencl,"
               "transpose_opencl,hwdownload,format=rgba", "-f", "framemd5", "-")
    bare = shell.output(*command, env=using(shell, rusticl))
    assert len(set(re.findall(r"[0-9a-f]{32}", bare))) == 3
    assert shell.output("calrun", *command, env=using(shell, rusticl)) == bare
