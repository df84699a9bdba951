"""Starts and observes calrun's processes."""

import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CALRUN_BUILD", SOURCE / "build"))
# Only turns a hang into a failure.
PATIENCE = 60
# What a front exports beside its API.
FRONT_EXTRAS = {"calrun_set_runtime_options", "__asan_default_options", "dlopen"}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def suspend(pid):
    """Returns when all of its threads have stopped."""
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: all(") T " in task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/stat")))


def read_line(process, stream=None):
    stream = stream or process.stdout
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([stream], [], [], PATIENCE)[0], "no line came"
        letter = os.read(stream.fileno(), 1)
        assert letter, f"the output ended at {line}"
        line += letter
    return line.decode().rstrip("\n")


class Shell:
    def __init__(self, directory):
        self.directory = directory
        self.runtime = directory / "runtime"
        self.runtime.mkdir()
        self.stop_file = directory / "stop"
        self.started = []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CAL_")}
        self.env |= {
            "PATH": f"{BUILD / 'bin'}:{BUILD / 'tests'}:{os.environ['PATH']}",
            "XDG_RUNTIME_DIR": str(self.runtime),
            # Most CUDA clients here are Python programs, which would go direct.
            "CAL_ROUTE": "shared",
            "CALRUN_TEST_MARK": str(directory),
        }

    def _options(self, env, options):
        merged = {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}
        return {"env": merged, "cwd": self.directory, "text": True} | options

    def run(self, *command, env=None, timeout=PATIENCE, **options):
        """An entry of None in `env` unsets the variable."""
        options.setdefault("input", "")
        return subprocess.run(command, capture_output=True, timeout=timeout, **self._options(env, options))

    def output(self, *command, **options):
        result = self.run(*command, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, *command, env=None, **options):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
        self.started.append(subprocess.Popen(command, **self._options(env, options)))
        return self.started[-1]

    def compiled(self, name, source, *flags):
        """A program or library, from C."""
        (self.directory / name).parent.mkdir(exist_ok=True)
        self.output("cc", "-w", "-fpermissive", "-o", name, "-x", "c", "-", "-x", "none", *flags, input=source)
        return self.directory / name

    def processes(self):
        """All that this test started, however indirectly."""
        mark = f"CALRUN_TEST_MARK={self.directory}\0".encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (process / "environ").read_bytes():
                    found.append(int(process.name))
            except OSError:
                continue
        return found

    def files(self):
        return [path for path in self.runtime.rglob("*") if not path.is_dir()]

    def status(self, socket=None):
        return json.loads(self.output("calrun", "--status", "--json", env={"CAL_LISTENER_SOCKET_PATH": socket}))

    def await_nothing_left(self):
        eventually(lambda: not self.processes())
        assert self.files() == []


def joined(*command, script=BUILD / "bin/cal_setvars.sh"):
    """The command as a shell that has sourced setvars would run it."""
    return "bash", "-c", '. "$0" && exec "$@"', script, *command


class Service:
    def __init__(self, shell, process):
        self.shell = shell
        self.process = process
        eventually(lambda: shell.run("calrun", "--status").returncode == 0)

    def start_computing(self, **options):
        """A client that checks its results until the shell's stop file exists."""
        client = self.shell.start(*joined("vector-add", self.shell.stop_file), **options)
        assert "right result" in read_line(client)
        return client

    def start_scenario(self, name, **options):
        client = self.shell.start(*joined("scenario", name), **options)
        assert read_line(client) == "ready"
        return client

    def worker(self):
        [worker] = self.shell.status()["workers"]
        return worker
