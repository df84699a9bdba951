"""OpenCL drivers that are unpacked outside the system's list, and the variables that choose each."""

from hardware.prerequisites import installed


def rusticl():
    library = installed("rusticl") / "usr/lib/x86_64-linux-gnu/libRusticlOpenCL.so.1"
    return library, {"RUSTICL_ENABLE": "llvmpipe,swrast", "RUSTICL_DEVICE_TYPE": "gpu", "LP_CL": 1}


def oclgrind():
    root = installed("oclgrind") / "usr/lib"
    [headers] = root.glob("*/oclgrind/21.10")
    variables = {"LD_LIBRARY_PATH": headers.parents[1], "OCLGRIND_PCH_DIR": headers, "OCLGRIND_CHECK_API": 1}
    return root / "oclgrind/liboclgrind-rt-icd.so", variables


def pocl7():
    return installed("pocl7") / "lib/libpocl.so.2", {}


def intel():
    root = installed("intel-opencl") / "lib"
    # It needs its own libstdc++.
    return root / "intel-ocl-cpu/libintelocl.so", {"LD_LIBRARY_PATH": root}


def using(shell, *drivers):
    """Variables under which these are the only drivers."""
    vendors = shell.directory / "-".join(driver.__name__ for driver in drivers)
    vendors.mkdir(exist_ok=True)
    env = {"OCL_ICD_VENDORS": vendors}
    for driver in drivers:
        library, variables = driver()
        (vendors / f"{driver.__name__}.icd").write_text(f"{library}\n")
        env |= variables
    return env
