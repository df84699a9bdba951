"""Programs that we did not write give the same results through calrun as bare."""

import hashlib
import re

import pytest

from support.harness import SOURCE

# Their first run compiles kernels for minutes on a small machine.
LONG = 500


def bare_and_forwarded(shell, *command, **options):
    bare = shell.output(*command, timeout=LONG, **options)
    forwarded = shell.run("calrun", *command, timeout=LONG, env={"CAL_MAX_VERBOSITY": "info"}, **options)
    assert forwarded.returncode == 0, forwarded.stderr
    assert "created a real context" in forwarded.stderr
    assert not re.search("calrun: (warning|error|critical)", forwarded.stderr)
    return bare, forwarded.stdout


def test_clinfo_says_the_same(shell):
    # PoCL 6 has these, and docs/opencl.md says why they are not forwarded.
    withheld = r"buffer_device_address|_multi_device|cl_pocl_(svm_rect|command_buffer_)|FINE_GRAIN_SYSTEM|^\|$"

    def facts(output):
        found = {}
        for line in output.splitlines():
            name, *words = re.sub(r"^\[.*?\]", "", line).split() or [""]
            # PoCL derives these from the memory that is free at the moment.
            if not re.search("MEM_(ALLOC_)?SIZE|IMAGE.*MAX", name):
                found[name] = [word for word in words if not re.search(withheld, word)]
        return found

    bare, forwarded = bare_and_forwarded(shell, "clinfo", "--raw")
    assert len(facts(bare)) > 90
    assert facts(forwarded) == facts(bare)


def test_clpeak_runs_the_same_measurements(shell):
    bare, forwarded = bare_and_forwarded(shell, "clpeak", "--compute-sp", "--kernel-latency")
    assert "float16" in bare and "Kernel launch latency" in bare
    assert re.sub(r"[\d.]+", "N", forwarded) == re.sub(r"[\d.]+", "N", bare)


@pytest.mark.parametrize("routine", ["xaxpy", "xgemv"])
def test_clblast_passes_the_same_tests(shell, routine):
    bare, forwarded = bare_and_forwarded(shell, f"clblast_test_{routine}")
    assert re.search(r"[1-9]\d* test\(s\) passed", bare)
    assert forwarded == bare


def test_a_pyopencl_script_prints_the_same(shell):
    bare, forwarded = bare_and_forwarded(shell, "/usr/bin/python3", SOURCE / "tests/system/suites/pyopencl_job.py")
    assert bare.count("\n") == 5
    assert forwarded == bare


def test_hashcat_finds_the_same_password(shell):
    digest = hashlib.md5(b"cal7").hexdigest()
    attack = ("hashcat", "-m", "0", "-a", "3", "-D", "1", "--force", "--quiet", "--potfile-disable")
    bare, forwarded = bare_and_forwarded(shell, *attack, "--restore-disable", "--logfile-disable", digest, "?l?l?l?d")
    assert forwarded.strip() == bare.strip() == f"{digest}:cal7"
