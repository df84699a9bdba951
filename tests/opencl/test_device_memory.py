"""SVM and USM where the driver's pages cannot be shared, as on a GPU."""

import re
from pathlib import Path

import pytest

from support.harness import BUILD, SOURCE
from support.opencl_drivers import intel, using

DISCRETE = {"OPENCL_LAYERS": BUILD / "tests/libdiscrete_layer.so"}
GPU_DRIVER = Path("/etc/OpenCL/vendors/intel.icd")


def test_coarse_svm_works_on_pocl(shell):
    output = shell.output("calrun", "api-tests", "--gtest_filter=CoarseSvm.*", env=DISCRETE)
    assert "[  PASSED  ] 4 tests" in output


@pytest.mark.parametrize("waits", [{}, {"CAL_ASYNC_CALLS": 0}], ids=["posted", "waited"])
def test_each_kind_of_usm_works_on_intels_cpu_runtime(shell, waits):
    output = shell.output("calrun", "api-tests", "--gtest_filter=*Usm*:CoarseSvm.*",
                          env=using(shell, intel) | DISCRETE | waits)
    assert output.count("[       OK ]") > 25 and "SKIPPED" not in output


def test_host_usm_is_refused_by_name_where_the_driver_keeps_to_its_own_pages(shell):
    env = using(shell, intel) | DISCRETE | {"CAL_TEST_OWN_HOST_PAGES": 1}
    result = shell.run("calrun", "api-tests", "--gtest_filter=*UsmKinds.DataGoesIn*", env=env)
    assert re.findall(r"OK \] \S+/(\d)", result.stdout) == ["1", "2"]
    assert "host USM is refused" in result.stderr and "--route direct" in result.stderr


@pytest.mark.skipif(not GPU_DRIVER.exists(), reason="Debian 13 has no package of Intel's driver")
def test_on_intels_driver_without_hardware_the_properties_and_codes_are_the_same(shell):
    # This family accepts commands, and runs none.
    keys = {"SetCommandStreamReceiver": 1, "ProductFamilyOverride": "tgllp", "UseAubStream": 0}
    env = keys | {"NEOReadDebugKeys": 1, "CAL_DRIVER_ENV": ",".join(keys), "OCL_ICD_VENDORS": GPU_DRIVER}
    program = shell.compiled("describe", (SOURCE / "tests/opencl/clients/describe_usm.c").read_text(), "-lOpenCL")
    bare = shell.output(program, env=env)
    assert bare.count(": made") == 3 and "clFinish(queue): 0" in bare
    assert shell.output("calrun", program, env=env) == bare
