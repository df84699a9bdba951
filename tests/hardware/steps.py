"""The steps, the most informative first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable

from . import needs
from .benchmark import Benchmark
from .host import Host
from .outcome import Outcome
from .programs import Program
from .suites import Suite
from .trial import Trial


@dataclass(frozen=True)
class Step:
    name: str
    title: str
    seconds: float  # For each side. The limit on the whole run cuts it short.
    run: Callable[[Trial], Outcome]
    need: Callable[[Host], dict[str, str]] = needs.cuda


STEPS = [
    Step("cudart-static", "nvcc program, static cudart", 20, Program("cudart-static", needs_export_tables=True)),
    Step("cuda-api", "CUDA Driver API tests", 120, Suite("cuda-api-tests")),
    Step("kernel-text", "Kernel printf and assert", 15, Program("kernel-text")),
    Step("cudart-shared", "nvcc program, shared cudart", 15, Program("cudart-shared", needs_export_tables=True)),
    Step("cublas", "cuBLAS", 30, Program("cublas-sgemm", needs_export_tables=True), needs.cublas),
    Step("benchmark", "Benchmark", 60, Benchmark("cuda")),
    Step("l0-api", "Level Zero tests", 120,
         Suite("ze-api-tests", rehearsed="Drivers.*:Queues.*:Sysman.*:ForwardedRefusals.*"), needs.level_zero_tests),
    Step("l0-benchmark", "Level Zero benchmark", 60, Benchmark("l0", rehearsed=(1, 4)), needs.level_zero),
    Step("pytorch", "PyTorch", 60, Program("torch_job.py"), needs.modules("torch")),
    Step("opencl", "OpenCL tests", 60, Suite("api-tests"), needs.opencl),
    Step("cupy", "CuPy", 40, Program("cupy_job.py"), needs.modules("cupy")),
    Step("numba", "Numba", 30, Program("numba_job.py"), needs.modules("numba")),
    Step("triton", "Triton", 40, Program("triton_job.py"), needs.modules("triton", "torch")),
    Step("bindings", "cuda-bindings", 15, Program("bindings_job.py"),
         needs.modules("cuda.bindings", compiles_kernels=False)),
]
