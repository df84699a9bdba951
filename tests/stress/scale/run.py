"""Measures the CPU use of many idle clients, and the cost of calls and objects among many live objects."""

import argparse
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from bench import measure
from bench.apis import APIS
from stress.soak.service import (PATIENCE, Failure, Service, bare_environment, kilobytes_of, parse_options, positive,
                                 print_table, private_service, program, started)

IDLE_ROUNDS = 10
# The supervisor's patience with what a client has left behind.
STUCK_AFTER_MS = 3000
KINDS = "buffers", "events"
# Name, title and unit.
ROWS = [
    ("launch_and_wait", "Launch, then wait", "µs"),
    ("launch", "A launch: caller's time", "µs"),
    ("buffer", "Create and release a buffer", "µs"),
    ("event", "Create and release an event", "µs"),
    ("client buffers", "Client's memory for a buffer", "B"),
    ("client events", "Client's memory for an event", "B"),
    ("service buffers", "Service's memory for a buffer", "B"),
    ("service events", "Service's memory for an event", "B"),
    ("reclaim", "Reclaim all after a kill; bare, release all", "ms"),
    ("ended", "Ended because that took too long", "worker(s)"),
    ("kept", "Service's memory kept after that", "MB"),
]


def cpu_seconds(pids: list[int]) -> float:
    used = measure.cpu_seconds(pids)
    if gone := set(pids) - used.keys():
        raise Failure(f"process {min(gone)} has gone")
    return sum(used.values())


def measure_idle(build: Path, api: str, environment: dict[str, str], count: int, seconds: int) -> list[str]:
    """The clients are the soak test's, so each has used transfers, pinned memory and events."""
    with private_service(build, environment) as service, ExitStack() as stack:
        clients = []
        for seed in range(count):
            command = [str(program(build, api, "soak-client")), str(seed), str(IDLE_ROUNDS)]
            client = stack.enter_context(started(command, service.client_environment, stdin=subprocess.PIPE,
                                                 stdout=subprocess.PIPE))
            if not all(client.stdout and client.stdout.readline() for _ in range(IDLE_ROUNDS)):
                raise Failure(f"a {api} client failed")
            clients.append(client.pid)
        groups = list(service.processes()), clients
        time.sleep(1)
        start, before = time.monotonic(), [cpu_seconds(group) for group in groups]
        time.sleep(seconds)
        used = [cpu_seconds(group) - earlier for group, earlier in zip(groups, before)]
        elapsed = time.monotonic() - start
        if (sessions := service.sessions()) != count:
            raise Failure(f"only {sessions} of {count} {api} clients stayed connected")
    return [f"{100 * each / elapsed:.3f}%" for each in used]


def tell(client: "subprocess.Popen[bytes]", command: str) -> dict[str, float]:
    assert client.stdin and client.stdout
    client.stdin.write(f"{command}\n".encode())
    figures = {}
    while (line := client.stdout.readline()) != b"\n":
        if not line:
            raise Failure(f"the client failed at '{command}'")
        name, value = line.decode().split()
        figures[name] = float(value)
    return figures


def measure_calls(client: "subprocess.Popen[bytes]", count: int, service_pids: list[int]) -> dict[str, float]:
    sides = {"client": [client.pid]} | ({"service": service_pids} if service_pids else {})
    figures = {}
    each = (count + 1) // len(KINDS)
    for kind in KINDS:
        before = {side: sum(map(kilobytes_of, pids)) for side, pids in sides.items()}
        tell(client, f"{kind} {each}")
        for side, pids in sides.items():
            figures[f"{side} {kind}"] = (sum(map(kilobytes_of, pids)) - before[side]) * 1024 / each
    return figures | tell(client, "time")


def seconds_to_reclaim(service: Service, client: "subprocess.Popen[bytes]") -> float:
    """Until the workers last ran, because some frees come after the session's end."""
    workers = [worker["pid"] for worker in service.status()["workers"]]
    start = last_run = time.monotonic()
    client.kill()
    used = 0.0
    while time.monotonic() < last_run + 1 or service.sessions() != 0:
        time.sleep(0.001)
        if (now := sum(measure.cpu_seconds(workers).values())) != used:
            used, last_run = now, time.monotonic()
        if time.monotonic() > start + PATIENCE:
            raise Failure(f"the service has not reclaimed the objects in {PATIENCE} s")
    return last_run - start


def measure_bare(command: list[str], environment: dict[str, str], count: int) -> dict[str, float]:
    with started(command, environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        # What the first calls set up is not the objects' memory.
        tell(client, "time")
        figures = measure_calls(client, count, [])
        start = time.monotonic()
        tell(client, "release")
        return figures | {"reclaim": (time.monotonic() - start) * 1e3}


def measure_forwarded(command: list[str], service: Service, count: int) -> dict[str, float]:
    with started(command, service.client_environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        tell(client, "time")
        if service.sessions() != 1:
            raise Failure("the client did not reach the service")
        pids = list(service.processes())
        before = sum(map(kilobytes_of, pids))
        figures = measure_calls(client, count, pids)
        figures["reclaim"] = seconds_to_reclaim(service, client) * 1e3
        left = service.processes()
        if len(left) < len(pids) and figures["reclaim"] < STUCK_AFTER_MS:
            raise Failure("the worker died while it freed the objects")
        return figures | {"ended": len(pids) - len(left), "kept": (sum(map(kilobytes_of, left)) - before) / 1e3}


def report_objects(build: Path, api: str, environment: dict[str, str], counts: list[int]) -> None:
    command = [str(program(build, api, "scale-client"))]
    columns = {}
    for count in counts:
        print(f"{api} with {count:,} objects", file=sys.stderr)
        columns[f"{count:,} bare"] = measure_bare(command, environment, count)
        # A fresh one, or the objects would fit into the memory that the last ones left.
        with private_service(build, environment) as service:
            columns[f"{count:,} calrun"] = measure_forwarded(command, service, count)
    rows = {title: [f"{float(f'{figures[name]:.3g}'):g} {unit}" if name in figures else ""
                    for figures in columns.values()] for name, title, unit in ROWS}
    print_table(f"{api}: live objects", list(columns), rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-scale", description=__doc__)
    parser.add_argument("--only", choices=["idle", "objects"])
    parser.add_argument("--clients", type=positive, default=100, help="idle clients; 100 by default")
    parser.add_argument("--seconds", type=positive, default=10, help="for which they are watched; 10 by default")
    parser.add_argument("--objects", type=positive, nargs="+", default=[10_000, 100_000, 1_000_000], metavar="COUNT",
                        help="live objects, half of them buffers and half events")
    options = parse_options(parser, "scale-client")
    environment = bare_environment(options.build) | APIS["l0"].test_settings | {"CAL_TEST_ZE_PACK": "1"}
    try:
        if options.only != "objects":
            rows = {api: measure_idle(options.build, api, environment, options.clients, options.seconds)
                    for api in options.api}
            print_table(f"{options.clients} idle clients: share of a core", ["Service", "Clients"], rows)
        for api in options.api if options.only != "idle" else []:
            report_objects(options.build, api, environment, options.objects)
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
