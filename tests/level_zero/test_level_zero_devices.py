"""Each client sees the devices that it would see bare: on the test driver, and on Intel's without hardware."""

import re
import subprocess
from ctypes.util import find_library

import pytest

from support.console import reported
from support.harness import BUILD, eventually, joined, read_line

DRIVER = BUILD / "tests/drivers/libze_test.so"
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Level Zero was left out of this build")
TEST_DRIVER = {"ZE_ENABLE_ALT_DRIVERS": DRIVER}
INTEL_KEYS = {"SetCommandStreamReceiver": 1, "ProductFamilyOverride": "pvc", "CreateMultipleRootDevices": 2,
              "CreateMultipleSubDevices": 2, "ForceZeDeviceCanAccessPerReturnValue": 1}
INTEL = INTEL_KEYS | {"NEOReadDebugKeys": 1, "CAL_DRIVER_ENV": ",".join(INTEL_KEYS),
                      "ZE_ENABLE_ALT_DRIVERS": "libze_intel_gpu.so.1",
                      # Without hardware the driver crashes at any command, such as the fill that clears cached memory.
                      "CAL_MEMORY_CACHE": 0}
needs_intels_driver = pytest.mark.skipif(not find_library("ze_intel_gpu"), reason="Debian 13 has no package of it")
MASKS = [None, "", "0", "0,0", "0,7", "0,0.1", "1", "1,0", "0, 1", "2", "0.1", "0.0,0.1", "1.1,0.0", "0.5", "-1"]


def described(shell, env, *prefix):
    """Without what docs/level-zero.md lists as different."""
    text = shell.run(*prefix, "ze-describe", env=env).stdout
    text = re.sub(r"^.*(extension \d+|extension count|external memory):.*\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"(shared allocation properties: .*)pageSize=\d+", r"\1", text)
    text = re.sub(r"shared\w+AllocCapabilities=\d+", "", text)
    if "NEOReadDebugKeys" in env:
        # With no bus to tell cards apart, Intel's driver puts the card's number after masking into this byte.
        text = re.sub(r"(^device.* uuid.id=\w{16})\w\w", r"\1", text, flags=re.MULTILINE)
    assert text.startswith("zeInit: ")
    return text.splitlines()


def compare(shell, env):
    bare = described(shell, env)
    assert described(shell, env, *joined()) == bare, env
    return bare


@pytest.mark.parametrize("hierarchy", [None, "COMPOSITE", "FLAT", "COMBINED"])
def test_every_mask_shows_what_it_shows_bare_in_one_worker(shell, service, hierarchy):
    env = TEST_DRIVER | {"ZE_FLAT_DEVICE_HIERARCHY": hierarchy}
    views = {tuple(compare(shell, env | {"ZE_AFFINITY_MASK": mask, "ZE_ENABLE_PCI_ID_DEVICE_ORDER": order}))
             for mask in MASKS for order in (None, 1)}
    assert len(views) >= 8
    masks_of_workers = {worker["driver_settings"].get("ZE_AFFINITY_MASK") for worker in shell.status()["workers"]}
    assert masks_of_workers == {None, "0.0,0.1"}


def test_an_unset_hierarchy_is_the_drivers_own_default(shell, service):
    assert "driver 0 device count: 4" in compare(shell, TEST_DRIVER | {"CAL_TEST_ZE_DEFAULT_HIERARCHY": "FLAT"})


@needs_intels_driver
def test_intels_driver_describes_itself_alike(shell, service):
    assert "driver 0 device count: 2" in compare(shell, INTEL)
    for mask in MASKS:
        compare(shell, INTEL | {"ZE_AFFINITY_MASK": mask})
    for more in [{"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}, {"ZE_ENABLE_PCI_ID_DEVICE_ORDER": 1},
                 {"CreateMultipleSubDevices": 4, "ZE_AFFINITY_MASK": "0.0,0.1,0.3"}]:
        compare(shell, INTEL | more)


@needs_intels_driver
def test_shared_memory_on_intels_card_is_advertised_with_atomics_and_without_concurrent_access(shell, service):
    assert ("hostAllocCapabilities=1 deviceAllocCapabilities=3 sharedSingleDeviceAllocCapabilities=3 "
            "sharedCrossDeviceAllocCapabilities=1 ") in shell.output(*joined("ze-describe"), env=INTEL)


@needs_intels_driver
def test_only_extensions_that_work_are_listed(shell, service):
    def extensions(*prefix):
        return set(re.findall(r'extension \d+: name="(\w+)"', shell.output(*prefix, "ze-describe", env=INTEL)))

    assert extensions() - extensions(*joined()) == {
        "ZE_extension_raytracing", "ZE_experimental_power_saving_hint", "ZE_extension_cache_reservation"}


@needs_intels_driver
def test_the_mask_filters_opencls_intel_devices_as_it_does_bare(shell, service):
    def devices(*prefix, mask):
        env = INTEL | {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors/intel.icd", "ZE_AFFINITY_MASK": mask}
        return shell.output(*prefix, "clinfo", "--list", env=env).count("Device #")

    assert [devices(*joined(), mask=mask) for mask in (None, "1")] == [devices(mask=None), devices(mask="1")] == [2, 1]


@pytest.mark.parametrize(("mask", "entry"), [("abc", "abc"), (",1", ""), ("1,0.0.0.0", "0.0.0.0")])
def test_a_mask_that_would_crash_intels_driver_is_named(shell, service, mask, entry):
    result = shell.run(*joined("ze-describe"), env=INTEL | {"ZE_AFFINITY_MASK": mask})
    assert result.stdout.startswith("zeInit: ZE_RESULT_ERROR_UNINITIALIZED")
    [line] = result.stderr.splitlines()
    assert f"the entry '{entry}'" in line


def test_four_ranks_with_different_masks_compute_in_one_context(shell, service, tmp_path):
    env = {"CAL_L0_DRIVER": DRIVER, "CAL_TEST_ZE_REPORT": tmp_path / "report"}
    ranks = [shell.start(*joined("ze-vector-add", shell.stop_file), env=env | {"ZE_AFFINITY_MASK": mask})
             for mask in ("0.0", "0.1", "1.0", "1.1")]
    lines = [re.search(r"right result on (\w+); driver in this process: no", read_line(rank)) for rank in ranks]
    assert len({line[1] for line in lines}) == 4
    assert len(service.worker()["clients"]) == 4
    assert reported(tmp_path / "report", "context-created") == [(service.worker()["pid"],)]
    shell.stop_file.touch()
    assert [rank.wait() for rank in ranks] == [0] * 4


@pytest.mark.parametrize("setting", [{"CAL_REDIRECT_L0": 1}, {"CAL_ENABLE_L0_IN_CALRUN": 0}])
def test_level_zero_can_be_sent_straight_to_the_driver(shell, setting):
    assert "driver in this process: no" in shell.output("calrun", "ze-vector-add", env=TEST_DRIVER)
    assert "driver in this process: yes" in shell.output("calrun", "ze-vector-add", env=TEST_DRIVER | setting)


def test_a_program_that_sets_its_own_library_path_still_reaches_the_service(shell):
    output = shell.output("calrun", "env", "-u", "LD_PRELOAD", "LD_LIBRARY_PATH=/nowhere", "ze-vector-add",
                          env=TEST_DRIVER)
    assert "driver in this process: no" in output


def test_redirection_also_works_with_the_setvars_script(shell, service):
    env = TEST_DRIVER | {"CAL_REDIRECT_L0": 1}
    assert "driver in this process: yes" in shell.output(*joined("calrun", "ze-vector-add"), env=env)
    assert "driver in this process: yes" in shell.output(*joined("ze-vector-add"), env=env)


def test_redirection_that_comes_too_late_is_reported(shell):
    result = shell.run("calrun", "env", "CAL_REDIRECT_L0=1", "ze-vector-add", env=TEST_DRIVER)
    assert "driver in this process: no" in result.stdout and "too late" in result.stderr


def test_without_a_service_or_a_driver_there_is_an_error_and_one_line(shell):
    def complaint():
        result = shell.run(*joined("ze-describe"), env={"CAL_L0_DRIVER": "/nowhere/libze.so"})
        assert result.stdout.startswith("zeInit: ZE_RESULT_ERROR_UNINITIALIZED")
        [line] = result.stderr.splitlines()
        return line

    assert "no service runs" in complaint()
    shell.start("calrun", "-p", stderr=subprocess.DEVNULL)
    eventually(lambda: shell.run("calrun", "--status").returncode == 0)
    assert "found no Level Zero" in complaint()
