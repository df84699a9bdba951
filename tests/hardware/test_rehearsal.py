"""The hardware check runs from its bundle on the test driver, and notices what goes wrong."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from support.cuda import mps_stand_in, needs_cuda
from support.harness import BUILD, SOURCE, Shell

pytestmark = needs_cuda
SCRIPT = SOURCE / "scripts/hardware-check"
BUILT = {"CALRUN_BUILD": BUILD}
HAS_LEVEL_ZERO = (BUILD / "tests/drivers/libze_test.so").exists()
needs_level_zero = pytest.mark.skipif(not HAS_LEVEL_ZERO, reason="Level Zero was left out of this build")
IS_FORWARDED = '[[ -n $CAL_LISTENER_SOCKET_PATH ]]'


def rows_of(report):
    """The first table: bare, forwarded and verdict, by title."""
    rows = [line.strip("| ").split(" | ") for line in report.split("\n\n")[2].splitlines()[2:]]
    return {row[0]: row[1:4] for row in rows}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("packed"))
    shell.output(SCRIPT, "pack", "bundle.tar.gz", "--rehearsal", env=BUILT)
    shell.output("tar", "-xzf", "bundle.tar.gz")
    return shell.directory / "calrun-hardware-check"


class Bundle:
    def __init__(self, shell, unpacked):
        self.shell = shell
        self.root = shutil.copytree(unpacked, shell.directory / "a bundle", symlinks=True)

    def wrap(self, program, script):
        """The script runs first, and then the program."""
        path = self.root / "tests" / program
        path.rename(path.with_suffix(".real"))
        write_script(path, f'{script}\nexec "$0.real" "$@"')

    def run(self, *options, env=None):
        result = self.shell.run(self.root / "run", "--only", *options, env=env)
        assert self.shell.processes() == []
        self.report = (self.shell.directory / "hardware-report/report.md").read_text()
        return result.returncode, [row[2].strip("*") for row in rows_of(self.report).values()]


def write_script(path, script):
    path.write_text(f"#!/bin/bash\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def bundle(shell, unpacked):
    return Bundle(shell, unpacked)


def test_the_rehearsal_passes(shell):
    # Both suites have their own runs. These have every form of name, and load every kind of image.
    fewer = "*Events.*:Modules.*:Libraries.*:Linking.*:ForwardedRefusals.*:Of/BoxCopies.*"
    environment = BUILT | {"GTEST_FILTER": fewer} | mps_stand_in(shell)
    result = shell.run(SCRIPT, "rehearse", "--output", ".", env=environment, timeout=480)
    report = (shell.directory / "report.md").read_text()
    assert result.returncode == 0, report
    rows = rows_of(report)
    for title in ("CUDA Driver API tests, shared", "CUDA Driver API tests, direct", "Kernel printf and assert, shared",
                  "Benchmark", "OpenCL tests, shared", "OpenCL tests, direct"):
        assert rows[title][2] == "passes"
    for title in ("Level Zero tests, shared", "Level Zero tests, direct", "Level Zero benchmark"):
        assert rows[title][2] == ("passes" if HAS_LEVEL_ZERO else "skipped")
    for title in ("nvcc program, static cudart, under a limit", "nvcc program, shared"):
        assert rows[title][2].startswith("cannot run on the test driver")
    assert int(rows["CUDA Driver API tests, shared"][0].split()[0]) > 30
    assert len(re.findall(r"\*\*(?:not )?met\*\*", rows["Benchmark"][1])) == 4
    assert "export table 6bd5fb6c" in report and "Compute mode: default" in report
    assert re.findall(r"context, (\w+):\n```\n(has \w+)", report) == [("bare", "has its"), ("forwarded", "has none")]

    assert "| Clients | Bare | Shared | Direct | MPS |" in report
    command, pipes = (shell.directory / "told").read_text().splitlines()[-1].split()[:2]
    assert command == "quit" and not Path(pipes).exists()
    assert shell.processes() == []


def test_only_a_rehearsal_has_the_test_driver(shell):
    shell.output(SCRIPT, "pack", "bundle.tar.gz", env=BUILT)
    with tarfile.open(shell.directory / "bundle.tar.gz") as packed:
        names = packed.getnames()
    assert any(name.endswith("/cuda-api-tests") for name in names)
    assert not [name for name in names if "drivers" in name or "libcuda_test" in name or "libze_" in name]


@needs_level_zero
def test_a_host_with_level_zero_alone_skips_the_cuda_steps(bundle):
    steps = "cudart-static cuda-api kernel-text cudart-shared cublas benchmark pytorch cupy numba triton bindings"
    status, _ = bundle.run("l0-api", *steps.split(), env={"CAL_TEST_CUDA_FAIL": "cuInit:1:100"})
    rows = rows_of(bundle.report)
    assert "- Level Zero: calrun test GPU\n" in bundle.report
    assert (status, rows.pop("Level Zero tests, shared")[2]) == (0, "passes")
    assert {(row[0], row[2]) for row in rows.values()} == {("no CUDA device was found (cuInit gives 100)", "skipped")}


@needs_level_zero
@pytest.mark.parametrize("removal, reason", [
    ("rm drivers/libze_test.so", "no Level Zero device"),
    ("sed -i s/libze_loader.so.1/libze_loader.so.X/ ze-describe", "no Level Zero loader"),
    ("rm ze-*", "left out of this build"),
], ids=["device", "loader", "build"])
def test_the_level_zero_steps_say_why_they_are_skipped(bundle, shell, removal, reason):
    shell.output("sh", "-c", removal, cwd=bundle.root / "tests")
    assert bundle.run("kernel-text", "l0-api", "l0-benchmark") == (0, ["passes", "skipped", "skipped"])
    assert reason in rows_of(bundle.report)["Level Zero tests, shared"][0]


@pytest.mark.parametrize("script, verdict", [
    (f"{IS_FORWARDED} && export CAL_TEST_CUDA_FAIL=cuModuleGetFunction:1:1", "differs"),
    ("unset LD_PRELOAD; LD_LIBRARY_PATH=${CAL_CUDA_DRIVER%/*}/bare; exit", "differs"),
    (f"{IS_FORWARDED} && {{ setsid sleep 600 & env -i sleep 600; }}", "timed out"),
], ids=["fails", "escapes", "hangs"])
def test_a_program_that_differs_or_hangs_fails_the_run_and_not_the_next_step(bundle, script, verdict):
    bundle.wrap("kernel-text", script)
    status, verdicts = bundle.run("kernel-text", "direct-cuda-api", "--step-seconds", "6",
                                  env={"GTEST_FILTER": "Devices.*"})
    assert (status, verdicts) == (1, [verdict, "passes"])


def test_a_runtime_program_must_end_as_expected(bundle):
    bundle.wrap("cudart-static", "exit 1")
    assert bundle.run("cudart-static", "kernel-text") == (1, ["does not end as expected", "passes"])


def test_the_whole_run_has_a_limit(bundle):
    bundle.wrap("kernel-text", "sleep 600")
    assert bundle.run("kernel-text", "more-benchmark", "--seconds", "4") == (1, ["timed out", "not run"])


@pytest.mark.parametrize("fault, verdict", [
    ('echo "[  FAILED  ] $name"; exit 1', "differs"), ("kill -SEGV $$", "differs"), ("sleep 600", "timed out"),
], ids=["fails", "crashes", "hangs"])
def test_one_bad_test_is_named_and_the_others_still_run(bundle, fault, verdict):
    bundle.wrap("cuda-api-tests", f"""
        name=$("$0.real" --gtest_list_tests | awk 'NR == 2 {{ printf $1 }} NR == 3 {{ print $1 }}')
        {IS_FORWARDED} && [[ $2 == *=$name* ]] && {{ echo "[ RUN      ] $name"; {fault}; }}""")
    seconds = "9" if verdict == "timed out" else "60"
    assert bundle.run("cuda-api", "--step-seconds", seconds, env={"GTEST_FILTER": "Events.*"}) == (1, [verdict])
    bare, forwarded, _ = rows_of(bundle.report)["CUDA Driver API tests, shared"]
    assert forwarded.startswith(f"{int(bare.split()[0]) - 1} passed, 1 ")
    assert len(re.findall(r"\| \*\*Events\.\w+\*\* \| passed \|", bundle.report)) == 1


def test_the_sides_take_turns_on_an_exclusive_device(bundle, shell):
    environment = {"CAL_TEST_CUDA_EXCLUSIVE": shell.directory, "GTEST_FILTER": "Events.*"}
    assert bundle.run("cuda-api", "kernel-text", env=environment) == (0, ["passes", "passes"])
    assert "Compute mode: exclusive process" in bundle.report


def test_the_bundles_library_stands_in_for_one_that_is_too_old(bundle, shell):
    shutil.copy(bundle.root / "spare/libgcc_s.so.1/libgcc_s.so.1", shell.directory / "libstdc++.so.6")
    assert bundle.run("kernel-text", env={"LD_LIBRARY_PATH": shell.directory}) == (0, ["passes"])
    assert "Libraries from the bundle: libstdc++.so.6\n" in bundle.report
