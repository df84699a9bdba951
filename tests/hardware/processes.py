"""Runs commands under time limits, and leaves nothing of them behind."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

from bench.measure import marked_processes

# A service leaves its command's process group, but inherits this.
MARK = "CALRUN_HARDWARE_MARK"
# How long a service may take to end by itself.
GRACE = 3


@dataclass(frozen=True)
class Ended:
    status: int | None  # None if its time ran out
    output: str

    @property
    def description(self) -> str:
        if self.status is None:
            return "timed out"
        return f"exit status {self.status}" if self.status >= 0 else f"signal {-self.status}"


def end_marked(mark: str, grace: float) -> None:
    start = time.monotonic()
    while (left := marked_processes(mark, MARK)) and time.monotonic() < start + grace + 1:
        for process in left if time.monotonic() >= start + grace else []:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)
        time.sleep(0.02)


class Runner:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def stop(self) -> None:
        self.deadline = 0

    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def run(self, command: Sequence[str], environment: Mapping[str, str], log: Path, seconds: float,
            silence: float = math.inf) -> Ended:
        """Appends to `log`. `silence` limits the time without output.

        A caller that gives its own MARK in the environment also ends, itself, what the command leaves running.
        """
        mark = uuid.uuid4().hex
        with log.open("ab", buffering=0) as file:
            file.write(f"$ {shlex.join(command)}\n".encode())
            start = file.tell()
            try:
                process = subprocess.Popen(command, env={MARK: mark, **environment}, stdin=subprocess.DEVNULL,
                                           stdout=file, stderr=file, start_new_session=True)
            except OSError as error:
                file.write(f"{error}\n".encode())
                status: int | None = 127
            else:
                status = self._wait(process, log, seconds, silence)
                if status is None:
                    os.killpg(process.pid, signal.SIGKILL)
                end_marked(mark, 0 if status is None else GRACE)
                process.poll()
            ended = Ended(status, log.read_bytes()[start:].decode(errors="replace"))
            file.write(f"[{ended.description}]\n".encode())
        return ended

    def _wait(self, process: subprocess.Popen[bytes], log: Path, seconds: float, silence: float) -> int | None:
        started = spoke = time.monotonic()
        size = 0
        while time.monotonic() < min(self.deadline, started + seconds, spoke + silence):
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.05)
            if (now := log.stat().st_size) != size:
                size, spoke = now, time.monotonic()
        return None
