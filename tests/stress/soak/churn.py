"""Keeps a number of clients running, and stops, suspends, kills and replaces them at random."""

import os
import random
import select
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator

from .service import PATIENCE, Failure, program, started

STARTING, RUNNING, STOPPED, EXITED = "killed starting", "killed running", "killed stopped", "exited"
KILLS = STARTING, RUNNING, STOPPED
FATES = {STARTING: 3, RUNNING: 4, STOPPED: 2, EXITED: 1}
STOPS, SUSPENSIONS, ROUNDS = "stops", "suspensions", "checked rounds"
ENDLESS = 2**63


class Abandoned(Exception):
    """The run is over, for a reason that is reported elsewhere."""


class Client:
    """Each empty line from it is a checked round, and any other text is a complaint."""

    def __init__(self, process: "subprocess.Popen[bytes]", name: str, abandoned: threading.Event) -> None:
        assert process.stdout
        self.process = process
        self.rounds = 0
        self._name = f"process {process.pid} ({name})"
        self._output = process.stdout.fileno()
        self._abandoned = abandoned

    def _has_output(self, seconds: float) -> bool:
        return bool(select.select([self._output], [], [], seconds)[0])

    def _read(self) -> bool:
        """False at the end of its output."""
        deadline = time.monotonic() + PATIENCE
        while not self._has_output(0.2):
            if self._abandoned.is_set():
                raise Abandoned
            if time.monotonic() > deadline:
                raise Failure(f"{self._name} hangs: no progress in {PATIENCE} s after {self.rounds} rounds")
        output = os.read(self._output, 1 << 16)
        if output.strip():
            while self._has_output(0.2) and (more := os.read(self._output, 1 << 16)) and len(output) < 1 << 16:
                output += more
            raise Failure(f"{self._name} says: {output.decode(errors='replace').strip()}")
        self.rounds += len(output)
        return bool(output)

    def await_new_round(self) -> None:
        for _ in range(2 if self._has_output(0) else 1):
            if not self._read():
                raise Failure(f"{self._name} ended by itself, with status {self.process.wait()}")

    def await_end(self, status: int) -> None:
        while self._read():
            pass
        if self.process.wait() != status:
            raise Failure(f"{self._name} ended with status {self.process.returncode}, not {status}")


class Churn:
    """`life` is the mean time in seconds that a client runs, if it is killed after its start."""

    def __init__(self, build: Path, apis: list[str], environment: dict[str, str], seed: int, life: float) -> None:
        self.counts: dict[str, Counter[str]] = {api: Counter() for api in apis}
        self._build = build
        self._environment = environment
        self._seeds = random.Random(seed)
        self._life = life
        self._end = 0.0
        self._lock = threading.Lock()
        self._abandoned = threading.Event()

    def run(self, clients: int, seconds: float, watch: Callable[[], None]) -> None:
        """Calls `watch` every second, and returns when no client is left."""
        self._end = time.monotonic() + seconds
        with ThreadPoolExecutor(clients) as pool:
            try:
                places = {pool.submit(self._fill_place, self._seeds.getrandbits(32)) for _ in range(clients)}
                while places:
                    done, places = wait(places, 1, FIRST_EXCEPTION)
                    watch()
                    for place in done:
                        place.result()
            except BaseException:
                self._abandoned.set()
                raise

    def rehearse(self, api: str) -> None:
        """One undisturbed client, which starts the worker and has the driver compile the kernel."""
        with self._client(api, self._seeds.getrandbits(32), 20) as client:
            client.await_end(0)

    def _count(self, api: str, what: str, number: int = 1) -> None:
        with self._lock:
            self.counts[api][what] += number

    def _pause(self, seconds: float) -> None:
        if self._abandoned.wait(seconds):
            raise Abandoned

    @contextmanager
    def _client(self, api: str, seed: int, rounds: int) -> Iterator[Client]:
        command = [str(program(self._build, api, "soak-client")), str(seed), str(rounds)]
        suspending = {"CAL_SUSPEND_AFTER": "1ms", "CAL_COPY_AFTER": "1ms"} if seed % 4 == 0 else {}
        environment = self._environment | suspending
        with started(command, environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                     stderr=subprocess.STDOUT) as process:
            client = Client(process, " ".join(command), self._abandoned)
            try:
                yield client
            finally:
                self._count(api, ROUNDS, client.rounds)

    def _fill_place(self, seed: int) -> None:
        chance = random.Random(seed)
        while time.monotonic() < self._end and not self._abandoned.is_set():
            api = chance.choice(list(self.counts))
            [fate] = chance.choices(list(FATES), list(FATES.values()))
            with self._client(api, chance.getrandbits(32), chance.randint(1, 20) if fate == EXITED else ENDLESS) as one:
                if fate != EXITED:
                    self._disturb(one, api, fate, random.Random(chance.getrandbits(32)))
                    one.process.kill()
                one.await_end(0 if fate == EXITED else -signal.SIGKILL)
            self._count(api, fate)

    def _disturb(self, client: Client, api: str, fate: str, chance: random.Random) -> None:
        """Returns at the moment for the kill."""
        if fate == STARTING:
            # Loading, the handshake and the first build lie orders of magnitude apart.
            return self._pause(10 ** chance.uniform(-3.5, -0.5))

        def stop() -> None:
            client.process.send_signal(signal.SIGSTOP)
            self._count(api, STOPS)
            self._pause(chance.uniform(0, self._life / 2))

        def order(flag: str) -> bool:
            return subprocess.run([self._build / "bin/calrun", flag, str(client.process.pid)], env=self._environment,
                                  capture_output=True, timeout=PATIENCE, check=False).returncode == 0

        death = min(time.monotonic() + chance.uniform(0, 2 * self._life), self._end)
        while True:
            self._pause(chance.uniform(0, self._life / 2))
            if chance.random() < 0.25:
                stop()
                client.process.send_signal(signal.SIGCONT)
            if client.rounds and chance.random() < 0.1:
                self._count(api, SUSPENSIONS, order("--suspend"))
                order("--resume")
            # Only a client that has just made progress is killed, or the kills would hide hangs.
            client.await_new_round()
            if time.monotonic() > death:
                break
        self._pause(chance.uniform(0, 0.05))
        if fate == STOPPED:
            stop()
        elif chance.random() < 0.1:
            self._count(api, SUSPENSIONS, order("--suspend"))
