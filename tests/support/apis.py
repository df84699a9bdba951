"""Clients of each API that know the same few verbs, for what must hold of all three."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.console import Console
from support.harness import BUILD

DRIVERS = BUILD / "tests/drivers"


@dataclass(frozen=True)
class Api:
    name: str
    program: str
    lost: str
    """What a client gets once its worker has gone."""
    out_of_memory: str
    forwarded: dict
    bare: dict

    def console(self, shell, env=None, bare=False, prefix=()):
        # A kernel that never ends takes one of PoCL's threads.
        env = {"POCL_MAX_PTHREAD_COUNT": 4} | (self.bare if bare else self.forwarded) | (env or {})
        return Console(shell, self.program, env, bare or bool(prefix), prefix)

    def started(self, shell, env=None, **options):
        return self.console(shell, env, **options).do("start()")


OPENCL = Api("ocl", "opencl_console.py", "error -5", "error -4", {}, {})
CUDA = Api("cuda", "cuda_console.py", "error 46", "error 2", {"CAL_CUDA_DRIVER": DRIVERS / "libcuda_test.so"},
           {"LD_LIBRARY_PATH": DRIVERS / "bare"})
LEVEL_ZERO = Api("l0", "level_zero_console.py", "error 0x70000001", "error 0x70000003",
                 {"CAL_L0_DRIVER": DRIVERS / "libze_test.so"}, {"ZE_ENABLE_ALT_DRIVERS": DRIVERS / "libze_test.so"})
# PoCL, with buffers that are the driver's own, as on a card of 256 MiB.
SMALL_GPU = {"OPENCL_LAYERS": BUILD / "tests/libdiscrete_layer.so", "CAL_TEST_GPU_MEGABYTES": 256}
SMALL_DEVICES = {OPENCL.name: SMALL_GPU, CUDA.name: {"CAL_TEST_CUDA_MEGABYTES": 256},
                 LEVEL_ZERO.name: {"CAL_TEST_ZE_MEGABYTES": 256, "CAL_TEST_ZE_TILES": 1}}


def on(*apis):
    def with_mark(api):
        is_built = all(driver.exists() for driver in api.forwarded.values())
        return pytest.param(api, id=api.name, marks=pytest.mark.skipif(not is_built, reason="left out of this build"))

    return pytest.mark.parametrize("api", [with_mark(api) for api in apis])


def on_every_api(test):
    return on(OPENCL, CUDA, LEVEL_ZERO)(test)


def status_of(shell, console):
    pid = console.process.pid
    [client] = [client for worker in shell.status()["workers"] for client in worker["clients"] if client["pid"] == pid]
    return client


def holdings_of(pid):
    process = Path(f"/proc/{pid}")
    shared = [line for line in (process / "maps").read_text().splitlines() if "memfd:" in line]
    return {"descriptors": len(os.listdir(process / "fd")), "threads": len(os.listdir(process / "task")),
            "shared mappings": len(shared)}


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
