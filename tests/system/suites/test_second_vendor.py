"""Intel's CPU runtime, for what PoCL 3.1 lacks: USM, SPIR-V, pipes, and a second platform."""

import re
import shutil

import pytest

from support.opencl_drivers import intel, using


@pytest.mark.parametrize(("prefix", "left_out"), [((), "-*Forwarded*"), (("calrun",), "")], ids=["bare", "forwarded"])
def test_usm_svm_spirv_pipes_and_large_writes_work(shell, prefix, left_out):
    chosen = ("--gtest_filter=*Usm*:*Svm*:*Spirv*:*Pipes*:*Typedef:*Suggested*:*ReportTheOptions*:*ARunningKernelFails:"
              f"*TooLargeForTheCaches*{left_out}")
    output = shell.output(*prefix, "api-tests", chosen, env=using(shell, intel))
    assert "Usm.ABlockingFreeWaits" in output and "SKIPPED" not in output


def test_two_platforms_each_have_their_own_devices_and_extensions_and_both_compute(shell):
    env = using(shell, intel)
    shutil.copy("/etc/OpenCL/vendors/pocl.icd", env["OCL_ICD_VENDORS"])
    job = ("/usr/bin/python3", "-c", """if True:
        import numpy, pyopencl, pyopencl.array
        for platform in pyopencl.get_platforms():
            [device] = platform.get_devices()
            queue = pyopencl.CommandQueue(context := pyopencl.Context([device]))
            print(platform.name, device.name, device.platform == platform, "unified_shared" in device.extensions,
                  (pyopencl.array.arange(queue, 3, dtype=numpy.int32) * 2).get())""")
    bare = shell.output(*job, env=env)
    assert sorted(re.findall(r"True (\w+) \[0 2 4\]", bare)) in (["False", "True"], ["True", "True"])
    assert shell.output("calrun", *job, env=env) == bare


def test_an_out_of_order_queue_can_be_released_as_its_last_kernel_ends(shell):
    output = shell.output("calrun", "api-tests", "--gtest_filter=Usm.ManyCommandsOfAnOutOfOrderQueue*",
                          "--gtest_repeat=100", env=using(shell, intel))
    assert output.count("[  PASSED  ] 1 test.") == 100
