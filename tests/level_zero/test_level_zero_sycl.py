"""Intel's SYCL runtime and Intel MPI give what they give bare, on the test driver's cards."""

import re
from ctypes.util import find_library

import pytest

from hardware.prerequisites import installed
from support.apis import DRIVERS, LEVEL_ZERO
from support.harness import BUILD, SOURCE
from support.intel_cards import card, on_each_card
from support.opencl_drivers import intel

pytestmark = pytest.mark.skipif(not (DRIVERS / "libze_test.so").exists(), reason="Level Zero was left out")
PROGRAMS = SOURCE / "tests/level_zero/clients/sycl_programs.py"


def sycl(identity):
    # SYCL's kernels need sub-groups, which PoCL 3.1 lacks.
    runtime, its_variables = intel()
    libraries = card()["LD_LIBRARY_PATH"], installed("sycl") / "lib", its_variables["LD_LIBRARY_PATH"]
    return LEVEL_ZERO.bare | card(identity) | {"CAL_TEST_ZE_OPENCL": runtime, "ONEAPI_DEVICE_SELECTOR": "level_zero:*",
                                               "LD_LIBRARY_PATH": ":".join(map(str, libraries))}


def python(*arguments):
    return installed("sycl") / "bin/python", "-B", *arguments


def shared(shell, command, env):
    """Its output under the default route, and the functions that it called."""
    result = shell.run("calrun", "--summary", "--json", *command, env=env | {"CAL_ROUTE": None}, timeout=200)
    assert result.returncode == 0 and "calrun: " not in result.stderr, result.stderr
    return result.stdout, result.stderr


@on_each_card
def test_queues_events_and_reductions_on_each_kind_of_memory(shell, identity):
    command = python(PROGRAMS, "arrays")
    bare = shell.output(*command, env=sycl(identity), timeout=200)
    each = 9999 << 19
    assert bare.splitlines()[1:] == [f"{each * 10000} [{each}, {each}]", *[f"{each * 9999} [0, {each}]"] * 2] * 3
    output, summary = shared(shell, command, sycl(identity))
    assert output == bare
    # The runtime has chosen the card's own adapter.
    assert ("zexCounterBasedEventCreate2" in summary) == (identity == "battlemage")


@on_each_card
def test_dpctls_own_tests(shell, identity):
    chosen = (f"dpctl.tests.test_sycl_{name}" for name in ("context", "device", "event", "queue_memcpy", "usm"))
    command = python("-m", "pytest", "-q", "-p", "no:cacheprovider", "--pyargs", *chosen)
    bare = re.search(r"(\d+) passed", shell.output(*command, env=sycl(identity), timeout=200))
    assert int(bare[1]) > 500 and bare[0] in shared(shell, command, sycl(identity))[0]


@pytest.mark.skipif(not find_library("ze_intel_gpu"), reason="Debian 13 has no package of Intel's driver")
def test_on_intels_driver_without_hardware_the_properties_and_codes_are_the_same(shell):
    # This family accepts commands, and runs none.
    keys = {"SetCommandStreamReceiver": 1, "ProductFamilyOverride": "tgllp", "UseAubStream": 0}
    env = sycl("") | keys | {"NEOReadDebugKeys": 1, "CAL_DRIVER_ENV": ",".join(keys),
                             "ZE_ENABLE_ALT_DRIVERS": "libze_intel_gpu.so.1"}
    command = python(PROGRAMS, "describe", BUILD / "tests/kernels/basic.spv")
    bare = shell.output(*command, env=env)
    assert "Intel(R)" in bare and len(bare.splitlines()) > 60
    assert shell.output("calrun", *command, env=env) == bare


@pytest.mark.parametrize("identity, mask", [("max", "$((PMI_RANK / 2)).$((PMI_RANK % 2))"),
                                            ("battlemage", "$((PMI_RANK % 2))")])
def test_four_ranks_of_intel_mpi_with_different_masks_exchange_device_buffers(shell, identity, mask):
    root = installed("sycl")
    env = sycl(identity) | {"I_MPI_ROOT": root, "I_MPI_OFFLOAD": 1, "I_MPI_OFFLOAD_PIN": 0, "I_MPI_FABRICS": "shm",
                            "I_MPI_HYDRA_BOOTSTRAP": "fork"}
    command = (root / "bin/mpiexec.hydra", "-hosts", "localhost", "-n", "4", "sh", "-c",
               f'ZE_AFFINITY_MASK={mask} exec "$@"', "-", *python(PROGRAMS, "exchange"))
    right = sorted(f"{rank} has {count} from {{{(rank - 1) % 4}}}" for rank in range(4) for count in (4, 1 << 20))
    assert sorted(shell.output(*command, env=env).splitlines()) == right
    output, summary = shared(shell, command, env)
    assert sorted(output.splitlines()) == right and "OpenIpcHandle" in summary
