"""CUDA clients on the test driver."""

import ast
import os
import select
import subprocess
import sys

import pytest

from support.harness import BUILD, PATIENCE, SOURCE, joined

DRIVER = BUILD / "tests/drivers/libcuda_test.so"
needs_cuda = pytest.mark.skipif(not DRIVER.exists(), reason="CUDA was left out of this build")


class Console:
    """Calling it evaluates an expression in tests/clients/cuda_console.py. A failed call gives 'error CODE'."""

    def __init__(self, shell, env=None, bare=False):
        self.answers, writing = os.pipe()
        command = sys.executable, "-B", SOURCE / "tests/clients/cuda_console.py", BUILD / "tests/kernels"
        driver = {"LD_LIBRARY_PATH": DRIVER.parent / "bare"} if bare else {"CAL_CUDA_DRIVER": DRIVER}
        self.process = shell.start(*(command if bare else joined(*command)), stderr=subprocess.PIPE, pass_fds=[writing],
                                   env=driver | {"ANSWERS": writing} | (env or {}))
        os.close(writing)

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        line = b""
        while not line.endswith(b"\n"):
            assert select.select([self.answers], [], [], PATIENCE)[0], "no answer came"
            line += (more := os.read(self.answers, 65536))
            assert more, self.process.stderr.read()
        return ast.literal_eval(line.decode())

    def __call__(self, expression):
        self.send(expression)
        return self.answer()

    def do(self, *expressions):
        for expression in expressions:
            assert not str(answer := self(expression)).startswith("error"), f"{expression}: {answer}"
        return self

    def finish(self):
        """Its stdout and stderr."""
        return self.process.communicate(timeout=PATIENCE)


def started(shell, env=None, device=0, bare=False):
    """With a context, and the basic kernels as `basic`."""
    return Console(shell, env, bare).do(f"start({device})", "(basic := load('basic.fatbin'))")


def reported(report, what):
    """(pid, number) for each such line of the driver's report."""
    lines = [line.split() for line in report.read_text().splitlines()]
    return [(int(pid), int(number)) for pid, kind, number in lines if kind == what]
