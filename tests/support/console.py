"""Clients that a test drives, one Python expression at a time."""

import ast
import os
import select
import subprocess
import sys

from support.harness import BUILD, PATIENCE, SOURCE, joined, read_line


class Console:
    """Calling it evaluates an expression in that program of an API's clients/. A failed call gives 'error CODE'."""

    def __init__(self, shell, program, env, bare, prefix=()):
        self.answers, writing = os.pipe()
        script = SOURCE / "tests" / program.removesuffix("_console.py") / "clients" / program
        command = sys.executable, "-B", script, BUILD / "tests/kernels"
        self.process = shell.start(*prefix, *(command if bare else joined(*command)), stderr=subprocess.PIPE,
                                   pass_fds=[writing],
                                   env=env | {"ANSWERS": writing, "PYTHONPATH": SOURCE / "tests/support"})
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

    def error_line(self):
        return read_line(self.process, self.process.stderr)

    def finish(self):
        """Its stdout and stderr."""
        return self.process.communicate(timeout=PATIENCE)


def reported(report, what):
    """The pid and the rest of each such line of a test driver's report."""
    lines = [line.split() for line in report.read_text().splitlines()]
    return [(int(pid), *(int(word) if word.isdigit() else word for word in rest)) for pid, kind, *rest in lines
            if kind == what]
