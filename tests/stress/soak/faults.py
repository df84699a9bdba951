"""Ends the workers at random points. A client that has a copy must go on, and no other may get a wrong result."""

import os
import random
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from .service import PATIENCE, Failure, Service, eventually, program, started

ROUNDS = 60


def end_workers(service: Service, how: signal.Signals) -> None:
    doomed = {pid for pid, name in service.processes().items() if name != "supervisor"}

    def have_ended() -> bool:
        # A driver's handler may take the first signal.
        for pid in (left := doomed & set(service.processes())):
            with suppress(ProcessLookupError):
                os.kill(pid, how)
        return not left

    if not eventually(have_ended):
        raise Failure(f"workers outlast {how.name}")


def run_faults(service: Service, build: Path, apis: list[str], faults: int, chance: random.Random) -> int:
    """Returns how many clients have outlived their workers."""
    survivors = 0
    environment = service.client_environment | {"CAL_COPY_AFTER": "1ms"}
    for _ in range(faults):
        with ExitStack() as stack:
            clients = [stack.enter_context(started(
                [str(program(build, api, "soak-client")), str(chance.getrandbits(32)), str(ROUNDS)],
                environment | chance.choice([{}, {"CAL_SUSPEND_AFTER": "1ms"}]), stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE, stderr=subprocess.PIPE)) for api in apis + 6 * apis[:1]]
            stopped = clients[len(apis):]
            for client in stopped:
                assert client.stdout
                client.stdout.read(1)
                client.send_signal(signal.SIGSTOP)
            time.sleep(chance.uniform(0.2, 0.4))
            copied = {client["pid"] for worker in service.status()["workers"] for client in worker["clients"]
                      if client["survives_worker"]} & {client.pid for client in stopped}
            end_workers(service, chance.choice([signal.SIGKILL, signal.SIGSEGV]))
            for client in stopped:
                client.send_signal(signal.SIGCONT)
            for client in clients:
                try:
                    complaint = client.communicate(timeout=PATIENCE)[1].decode(errors="replace")
                except subprocess.TimeoutExpired:
                    raise Failure(f"{client.args!r} hangs after its worker's death") from None
                # It may have written to its mapped memory between the copy and the rebuilding.
                is_excused = "has changed since" in complaint or (client.pid not in copied and "service" in complaint)
                if "wrong result" in complaint or (client.returncode != 0 and not is_excused):
                    raise Failure(f"{client.args!r} ends with status {client.returncode}: {complaint}")
                survivors += client.pid in copied and client.returncode == 0
    return survivors
