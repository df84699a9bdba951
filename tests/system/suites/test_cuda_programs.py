"""Real programs get as far under calrun as they do bare, on the test driver, where their kernels do nothing."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest

from hardware.prerequisites import cache_entry, installed
from support.cuda import DRIVER, needs_cuda
from support.harness import SOURCE

pytestmark = needs_cuda
ROUTES = ["auto", "shared", "direct"]
JOBS = SOURCE / "tests/system/suites/jobs"
# Those of its driver layer are quick. The variable adds others, such as "cudapy.test_print nrt".
NUMBA_TESTS = ["cudadrv", *os.environ.get("CALRUN_MORE_NUMBA_TESTS", "").split()]
TIMEOUT = 3600 if NUMBA_TESTS[1:] else 120


def outcomes_in(result):
    return dict(re.findall(r"^outcome: (\S+) (\S+)$", result.stdout, re.MULTILINE))


class Job:
    """A script that prints an outcome for each of its stages."""

    def __init__(self, script, last_stage, env=None, when_shared=None):
        self.when_shared = when_shared or {}
        self.script = script
        self.last_stage = last_stage
        self.env = env or {}

    def python(self):
        return "env", f"PYTHONPATH={installed('cuda-programs')}", "/usr/bin/python3"

    def command(self):
        return *self.python(), "-B", JOBS / self.script

    def course(self, result):
        return outcomes_in(result)

    def check_end(self, run, result):
        outcomes = self.course(result)
        assert set(outcomes.values()) == {"passed"} and list(outcomes)[-1] == self.last_stage, result.stderr


class PyCuda(Job):
    def python(self):
        return installed("pycuda") / "bin/python", "-E", "-s"


class Numba(Job):
    def command(self):
        return *super().command(), *NUMBA_TESTS

    def check_end(self, run, result):
        """Those that check what a kernel computed must fail, so most passing is all that can be asked."""
        outcomes = self.course(result)
        counts = Counter(outcomes.values())
        assert f"Ran {len(outcomes)} tests" in result.stderr
        assert counts["passed"] >= 200 and outcomes[self.last_stage] == "passed", counts


class Ffmpeg:
    """Uploads frames and downloads them, and then does the same with a kernel of FFmpeg's between the two."""

    env = when_shared = {}
    # The second stream's pixels are whatever the device's memory held, so they are painted over.
    GRAPH = ("testsrc=size=320x240:rate=10:duration=1,format=yuv420p,split[a][b];"
             "[a]{upload}{download}null;[b]{upload}{scale}=64:48,{download}lutyuv=0:0:0")

    def command(self, upload="hwupload_cuda,", scale="scale_cuda", download="hwdownload,format=yuv420p,"):
        graph = self.GRAPH.format(upload=upload, scale=scale, download=download)
        return "ffmpeg", "-nostdin", "-v", "error", "-filter_complex", graph, "-f", "framemd5", "-"

    def course(self, result):
        return sorted(line for line in result.stdout.splitlines() if not line.startswith("#"))

    def check_end(self, run, result):
        on_the_host = self.course(run(*self.command(upload="", scale="scale", download="")))
        assert len(on_the_host) == 20 and self.course(result) == on_the_host, result.stderr


PROGRAMS = {
    "pycuda": PyCuda("pycuda_job.py", "detach"),
    "numba": Numba("numba_job.py", "cudadrv.test_cuda_driver.TestCudaDriver.test_cuda_driver_occupancy"),
    # The shared route does not advertise virtual memory.
    "cuda.core": Job("cuda_core_job.py", "graph_memory_attributes", when_shared={"virtual_memory": "failed"}),
    "tinygrad": Job("tinygrad_job.py", "training_in_a_graph", {"DEV": "CUDA"}),
    "ffmpeg": Ffmpeg(),
}


@pytest.fixture
def program(request):
    return PROGRAMS[request.param]


@pytest.fixture
def run(shell, program, tmp_path_factory):
    def run(*command, **variables):
        # A kernel cache would let later runs skip the compilers, which call the driver too.
        home = tmp_path_factory.mktemp("home")
        toolkit = Path(cache_entry("CUDAToolkit_BIN_DIR"))
        environment = {
            "HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": home,
            "PATH": f"{toolkit}:{shell.env['PATH']}", "CUDA_HOME": toolkit.parent, "CUDA_PATH": toolkit.parent,
            "LD_LIBRARY_PATH": f"{DRIVER.parent / 'bare'}:{Path(cache_entry('CUDA_CUDART')).parent}",
            "CAL_CUDA_DRIVER": DRIVER, "CAL_TEST_CUDA_FOREIGN": 1,
        }
        return shell.run(*command, env=environment | program.env | variables, timeout=TIMEOUT)
    return run


@pytest.fixture(scope="module")
def bare_results():
    return {}


@pytest.fixture
def bare(run, program, bare_results):
    """Each program runs bare once."""
    if program not in bare_results:
        result = run(*program.command())
        assert result.returncode == 0, result.stdout + result.stderr
        program.check_end(run, result)
        bare_results[program] = program.course(result)
    return bare_results[program]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("program", PROGRAMS, indirect=True)
def test_it_gets_as_far_as_it_does_bare(run, program, bare, route):
    result = run("calrun", "--summary", *program.command(), CAL_ROUTE=route)
    expected = bare | program.when_shared if route == "shared" and program.when_shared else bare
    assert program.course(result) == expected, result.stderr
    assert result.returncode == 0 or expected != bare, result.stderr
    # A program that found the driver behind calrun's back would get as far too.
    assert re.search(r"summary of [1-9]\d* call", result.stderr), result.stderr


@pytest.mark.parametrize("program, name", [(name, name) for name in ("numba", "tinygrad")], indirect=["program"])
def test_its_steady_loop_takes_no_round_trip(run, program, name):
    def counts(steps):
        result = run("calrun", "--summary", "--json", *program.python(), "-B", JOBS / "steady_loop_job.py", name,
                     str(steps), CAL_ROUTE="shared")
        assert result.returncode == 0, result.stderr
        functions = json.loads(result.stderr.splitlines()[-1])["functions"]
        assert sum(each["calls"] for each in functions if "Launch" in each["name"]) >= steps
        return Counter({each["name"]: each["round_trips"] for each in functions})

    # The first grid past each power of two is checked by the driver.
    assert not counts(250) - counts(130)
