"""The benchmark's program for each API, and how to put it on that API's test driver."""

# The hardware check runs this file on Python 3.8.
from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build"
DRIVERS = BUILD / "tests/drivers"


@dataclass(frozen=True)
class Api:
    client: str  # A target, built into build/tests
    patterns: str  # Likewise
    wait: str
    enqueue: str
    test_driver: str | None = None  # A target
    # What makes a program use that driver, bare or forwarded. A search path keeps its other entries.
    test_paths: dict[str, Path] = field(default_factory=dict)
    test_settings: dict[str, str] = field(default_factory=dict)
    # What makes that driver do nothing for launches and waits.
    idle_settings: dict[str, str] = field(default_factory=dict)
    launch: str = "Launch"

    def use_test_driver(self) -> None:
        os.environ.update(self.test_settings)
        for name, path in self.test_paths.items():
            rest = os.environ.get(name) if name.endswith("_PATH") else None
            os.environ[name] = f"{path}:{rest}" if rest else str(path)


APIS = {
    "ocl": Api("bench-client", "bench-patterns", "clFinish", "Set an argument and enqueue"),
    "cuda": Api("bench-cuda-client", "bench-cuda-patterns", "cuStreamSynchronize", "Launch", "cuda_test",
                {"LD_LIBRARY_PATH": DRIVERS / "bare", "CAL_CUDA_DRIVER": DRIVERS / "libcuda_test.so"}, {},
                {"CAL_TEST_CUDA_IDLE": "cuLaunchKernel,cuLaunchKernelEx,cuEventRecord,cuEventQuery,cuStreamQuery,"
                                       "cuStreamSynchronize"}),
    "l0": Api("ze-bench-client", "ze-bench-patterns", "zeCommandQueueSynchronize",
              "Set an argument and append a launch", "ze_test",
              dict.fromkeys(["ZE_ENABLE_ALT_DRIVERS", "CAL_L0_DRIVER"], DRIVERS / "libze_test.so"),
              {"CAL_TEST_ZE_NO_GUARD": "1", "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd"},
              {"CAL_TEST_ZE_IDLE": "zeCommandListAppendLaunchKernel,zeCommandQueueSynchronize"},
              launch="Execute a recorded launch"),
}
