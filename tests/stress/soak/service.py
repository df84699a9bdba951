"""What the soak test and the scale benchmark share: a private service on PoCL and the test drivers."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator

from bench import apis as bench

# Only turns a hang into a failure.
PATIENCE = 120
# What each API puts before the names of its programs.
PREFIXES = {"ocl": "", "cuda": "cuda-", "l0": "ze-"}


class Failure(Exception):
    pass


def program(build: Path, api: str, name: str) -> Path:
    return build / "tests" / (PREFIXES[api] + name)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("takes a number from 1 up")
    return int(text)


def parse_options(parser: argparse.ArgumentParser, client: str) -> argparse.Namespace:
    """Adds --build and --api, and has signals unwind the stack, so that what was started is ended."""
    parser.add_argument("--api", choices=PREFIXES, nargs="+", help="by default, all that were built")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.build = options.build.absolute()
    built = [api for api in PREFIXES if program(options.build, api, client).exists()]
    options.api = list(dict.fromkeys(options.api or built or PREFIXES))
    if missing := [api for api in options.api if api not in built]:
        parser.error(f"{options.build} has no client for {', '.join(missing)}")
    if "libcalrun" in os.environ.get("LD_PRELOAD", ""):
        parser.error("this shell is under calrun already")
    for ending in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    return options


def print_table(corner: str, titles: list[str], rows: dict[str, list[str]]) -> None:
    print(f"| {corner} | {' | '.join(titles)} |\n" + "|---" * (len(titles) + 1) + "|")
    print(*(f"| {name} | {' | '.join(cells)} |\n" for name, cells in rows.items()), sep="", flush=True)


def bare_environment(build: Path) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if not re.match("CAL_(?!TEST_)", name)}
    for api in bench.APIS.values():
        environment |= {name: str(build / path.relative_to(bench.BUILD)) for name, path in api.test_paths.items()}
    return environment | {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd"}


def eventually(condition: Callable[[], bool], seconds: float = PATIENCE) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def kilobytes_of(pid: int) -> int:
    """Resident memory without the pages of files, which come and go at the kernel's will."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon:", "RssShmem:")))


@contextmanager
def started(command: list[str], environment: dict[str, str], **streams: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """In a session of its own, so that Ctrl-C reaches only this process, which then kills it."""
    with subprocess.Popen(command, env=environment, start_new_session=True, bufsize=0, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Service:
    def __init__(self, calrun: Path, environment: dict[str, str], log: Path) -> None:
        self._calrun = calrun
        self._environment = environment
        self._log = log
        if not eventually(lambda: bool(self.log()) or self._ask().returncode == 0) or self.log():
            raise Failure(f"the service did not start: {self.log()}")
        joined = subprocess.run(["bash", "-c", '. "$0" && exec env -0', calrun.with_name("cal_setvars.sh")],
                                env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        self.client_environment = dict(entry.split("=", 1) for entry in joined.split("\0") if entry)

    def _ask(self) -> "subprocess.CompletedProcess[str]":
        return subprocess.run([self._calrun, "--status", "--json"], env=self._environment, capture_output=True,
                              text=True, check=False, start_new_session=True)

    def status(self) -> Any:
        answer = self._ask()
        if answer.returncode != 0:
            raise Failure(f"the service gives no status: {answer.stderr.strip()}")
        return json.loads(answer.stdout)

    def processes(self) -> dict[int, str]:
        status = self.status()
        workers = sorted(status["workers"], key=lambda worker: str(worker["api"]))
        return {status["pid"]: "supervisor"} | {worker["pid"]: f"{worker['api']} worker" for worker in workers}

    def sessions(self) -> int:
        return sum(worker["sessions"] for worker in self.status()["workers"])

    def log(self) -> list[str]:
        """The default verbosity lets only warnings and worse through."""
        return self._log.read_text(errors="replace").splitlines()


@contextmanager
def private_service(build: Path, environment: dict[str, str]) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(prefix="calrun-") as directory:
        socket, log, calrun = f"{directory}/socket", Path(directory, "log"), build / "bin/calrun"
        environment = environment | {"CAL_LISTENER_SOCKET_PATH": socket}
        with log.open("wb") as sink, started([str(calrun), "-p"], environment, stdin=subprocess.DEVNULL,
                                             stderr=sink) as supervisor:
            try:
                yield Service(calrun, environment, log)
            finally:
                # Its group has the workers too, which would outlast it if they hang.
                with suppress(ProcessLookupError):
                    os.killpg(supervisor.pid, signal.SIGKILL)
