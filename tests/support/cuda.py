"""CUDA clients on the test driver."""

import pytest

from support import console
from support.harness import BUILD

DRIVER = BUILD / "tests/drivers/libcuda_test.so"
needs_cuda = pytest.mark.skipif(not DRIVER.exists(), reason="CUDA was left out of this build")
# Each command that it gets goes into the file `told`, with its pipe directory and mask.
MPS_STAND_IN = """#!/bin/bash
control=$CUDA_MPS_PIPE_DIRECTORY/control
[[ $1 == -d ]] && command=start || read -r command
echo "$command $CUDA_MPS_PIPE_DIRECTORY ${CUDA_VISIBLE_DEVICES-unmasked}" >>"${0%/*}/told"
case $command in
  start) setsid sleep 600 & echo $! >"$control" ;;
  quit) kill "$(<"$control")" ;;
esac
"""


def mps_stand_in(shell, script=MPS_STAND_IN):
    """Variables under which the control program of MPS is that script."""
    program = shell.directory / "nvidia-cuda-mps-control"
    program.write_text(script)
    program.chmod(0o755)
    return {"PATH": f"{shell.directory}:{shell.env['PATH']}"}


class Console(console.Console):
    def __init__(self, shell, env=None, bare=False):
        driver = {"LD_LIBRARY_PATH": DRIVER.parent / "bare"} if bare else {"CAL_CUDA_DRIVER": DRIVER}
        super().__init__(shell, "cuda_console.py", driver | (env or {}), bare)


def started(shell, env=None, device=0, bare=False):
    """With a context, and the basic kernels as `basic`."""
    return Console(shell, env, bare).do(f"start({device})", "(basic := load('basic.fatbin'))")
