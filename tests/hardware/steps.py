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
    flags: tuple[str, ...]  # For calrun
    need: Callable[[Host], dict[str, str]] = needs.cuda


SHARED = ("--route", "shared")
DIRECT = ("--route", "direct")
# The route is left to calrun, as a user would leave it. The programs check the limit.
LIMITED = ("--memory-limit", "4G")
LEVEL_ZERO_TESTS = Suite("ze-api-tests", rehearsed="Drivers.*:Queues.*:Sysman.*:ForwardedRefusals.*")
TORCH = needs.modules("torch")

STEPS = [
    Step("pytorch", "PyTorch, under a limit", 60, Program("torch_job.py"), LIMITED, TORCH),
    Step("cublas", "cuBLAS, under a limit", 30, Program("cublas-sgemm", True), LIMITED, needs.cublas),
    Step("cuda-api", "CUDA Driver API tests, shared", 120, Suite("cuda-api-tests"), SHARED),
    Step("suspend", "PyTorch, suspended and resumed", 60, Program("torch_suspend_job.py"),
         ("--suspend-after", "5s"), TORCH),
    Step("suspending-cuda-api", "CUDA Driver API tests, suspended when idle", 120, Suite("cuda-api-tests"),
         (*SHARED, "--suspend-after", "1ms")),
    Step("benchmark", "Benchmark", 30, Benchmark("cuda", (8, 1)), ()),
    Step("cudart-static", "nvcc program, static cudart, under a limit", 20, Program("cudart-static", True), LIMITED),
    Step("cudart-shared", "nvcc program, shared cudart, under a limit", 15, Program("cudart-shared", True), LIMITED),
    Step("shared-cudart", "nvcc program, shared", 15, Program("cudart-static", True, True), SHARED),
    Step("shared-cublas", "cuBLAS, shared", 20, Program("cublas-sgemm", True, True), SHARED, needs.cublas),
    Step("shared-pytorch", "PyTorch, shared", 40, Program("torch_job.py", may_be_refused=True), SHARED, TORCH),
    Step("jax", "JAX, under a limit", 60, Program("jax_job.py"), LIMITED, needs.modules("jax")),
    Step("cupy", "CuPy", 40, Program("cupy_job.py"), (), needs.modules("cupy")),
    Step("kernel-text", "Kernel printf and assert, shared", 15, Program("kernel-text"), SHARED),
    Step("direct-cuda-api", "CUDA Driver API tests, direct", 120, Suite("cuda-api-tests"), DIRECT),
    Step("l0-api", "Level Zero tests, shared", 120, LEVEL_ZERO_TESTS, SHARED, needs.level_zero_tests),
    Step("direct-l0-api", "Level Zero tests, direct", 120, LEVEL_ZERO_TESTS, DIRECT, needs.level_zero_tests),
    Step("l0-benchmark", "Level Zero benchmark", 60, Benchmark("l0", (8, 1), True), (), needs.level_zero),
    Step("opencl", "OpenCL tests, shared", 60, Suite("api-tests"), SHARED, needs.opencl),
    Step("direct-opencl", "OpenCL tests, direct", 60, Suite("api-tests"), DIRECT, needs.opencl),
    Step("numba", "Numba", 30, Program("numba_job.py"), (), needs.modules("numba")),
    Step("triton", "Triton", 40, Program("triton_job.py"), (), needs.modules("triton", "torch")),
    Step("bindings", "cuda-bindings, shared", 15, Program("bindings_job.py"), SHARED,
         needs.modules("cuda.bindings", compiles_kernels=False)),
    Step("more-benchmark", "Benchmark, further rows", 60, Benchmark("cuda", (4, 16), True), ()),
]
