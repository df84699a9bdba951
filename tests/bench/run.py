"""Measures a program bare, through calrun and under a peer, in interleaved rounds. See docs/performance.md."""

# The hardware check runs this file on Python 3.8.
from __future__ import annotations

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

SOURCE = Path(__file__).resolve().parents[2]
BUILD = SOURCE / "build"
DRIVERS = BUILD / "tests/drivers"


@dataclass(frozen=True)
class Api:
    client: str  # A target, built into build/tests
    wait: str
    enqueue: str
    test_driver: str | None = None  # A target
    # What makes a program use that driver, bare or forwarded. A search path keeps its other entries.
    test_paths: dict[str, Path] = field(default_factory=dict)
    test_settings: dict[str, str] = field(default_factory=dict)
    launch: str = "Launch"


APIS = {
    "ocl": Api("bench-client", "clFinish", "Set an argument and enqueue"),
    "cuda": Api("bench-cuda-client", "cuStreamSynchronize", "Launch", "cuda_test",
                {"LD_LIBRARY_PATH": DRIVERS / "bare", "CAL_CUDA_DRIVER": DRIVERS / "libcuda_test.so"}),
    "l0": Api("ze-bench-client", "zeCommandQueueSynchronize", "Set an argument and append a launch", "ze_test",
              dict.fromkeys(["ZE_ENABLE_ALT_DRIVERS", "CAL_L0_DRIVER"], DRIVERS / "libze_test.so"),
              {"CAL_TEST_ZE_NO_GUARD": "1", "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd"},
              launch="Execute a recorded launch"),
}

MARK = "CALRUN_BENCH_COLUMN"
RANK_COUNTS = (1, 4, 16)
CLIENT_COUNTS = (1, 4, 8, 16)
WINDOWS = 5
# Name, title, unit, and how many of the measured unit (microseconds or kilobytes) make one.
ROWS = [
    ("launch_and_wait", "{api.launch}, then `{api.wait}`", "µs", 1),
    ("enqueue", "{api.enqueue}: caller's time", "µs", 1),
    ("stream", "2,000 launches, then `{api.wait}`: each", "µs", 1),
    ("small_read", "Blocking 4-byte read", "µs", 1),
    ("large_write", "Blocking 64 MiB write", "ms", 1e3),
    ("large_read", "Blocking 64 MiB read", "ms", 1e3),
    ("start_up", "A process that runs one kernel, service warm", "ms", 1e3),
    *((f"time_{count}", f"{count} rank(s) of 10,000 launches: time", "ms", 1e3) for count in RANK_COUNTS),
    *((f"memory_{count}", f"{count} rank(s): memory, service included", "MB", 1e3) for count in RANK_COUNTS),
    *((f"shared_{count}", f"{count} client(s) at once: time for each launch", "µs", 1) for count in CLIENT_COUNTS),
]


def marked_processes(mark: str, variable: str = MARK) -> list[Path]:
    """All that a column started. Services inherit the mark, whoever's they are."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(process.name) != os.getpid() and f"{variable}={mark}".encode() in (process / "environ").read_bytes():
                found.append(process)
        except OSError:
            continue
    return found


def proportional_memory(process: Path) -> int:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def time_once(client: str) -> float:
    start = time.perf_counter()
    if subprocess.run([client, "once"], check=False).returncode != 0:
        sys.exit("the client failed")
    return (time.perf_counter() - start) * 1e6


def measure_ranks(client: str, count: int) -> dict[str, float]:
    start = time.perf_counter()
    ranks = [subprocess.Popen([client, "rank"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    if not all(rank.stdout and rank.stdout.readline() == b"done\n" for rank in ranks):
        sys.exit("a rank failed")
    elapsed = (time.perf_counter() - start) * 1e6
    memory = sum(proportional_memory(process) for process in marked_processes(os.environ[MARK]))
    for rank in ranks:
        rank.communicate()
    return {f"time_{count}": elapsed, f"memory_{count}": memory}


def measure_throughput(client: str, count: int, seconds: float) -> float:
    """Wall time over the launches of all clients, which start together once each has its context."""
    command = [client, "throughput"]
    clients = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]

    def answers() -> list[bytes]:
        lines = [process.stdout.readline() if process.stdout else b"" for process in clients]
        if not all(lines):
            sys.exit(f"one of {count} client(s) failed")
        return lines

    def window() -> float:
        start = time.perf_counter()
        for process in clients:
            assert process.stdin
            os.write(process.stdin.fileno(), f"{seconds / WINDOWS}\n".encode())
        launches = sum(map(int, answers()))
        return (time.perf_counter() - start) * 1e6 / launches

    answers()
    each = statistics.median(window() for _ in range(WINDOWS))
    for process in clients:
        process.communicate()
        if process.returncode != 0:
            sys.exit(f"one of {count} client(s) failed")
    return each


def measure(client: str, part: str, counts: Sequence[int], seconds: float) -> dict[str, float]:
    """Runs under the column's command, so the first client warms its service for the others."""
    time_once(client)
    if part == "throughput":
        return {f"shared_{count}": measure_throughput(client, count, seconds) for count in counts}
    if part == "calls":
        lines = subprocess.run([client, "calls"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}
    figures = {"start_up": statistics.median(time_once(client) for _ in range(9))}
    for count in RANK_COUNTS:
        figures.update(measure_ranks(client, count))
    return figures


def measure_under(prefix: list[str], client: str, part: str) -> dict[str, float]:
    mark = uuid.uuid4().hex
    command = [*prefix, sys.executable, __file__, "--client", client, "--measure", part]
    result = subprocess.run(command, env={**os.environ, MARK: mark}, stdout=subprocess.PIPE, text=True, check=False)
    answers = [line for line in result.stdout.splitlines() if line.startswith("{")]
    if result.returncode != 0 or not answers:
        sys.exit(f"the benchmark failed under '{shlex.join(prefix)}'" if prefix else "the benchmark failed bare")
    # A service that is still ending would share the next column's cores and pages.
    deadline = time.monotonic() + 10
    while marked_processes(mark) and time.monotonic() < deadline:
        time.sleep(0.02)
    return dict(json.loads(answers[-1]))


def table(api: Api, rounds: dict[str, list[dict[str, float]]]) -> str:
    lines = ["| | " + " | ".join(rounds) + " |", "|---" * (len(rounds) + 1) + "|"]
    for name, title, unit, scale in ROWS:
        if name not in rounds["Bare"][0]:
            continue
        cells = []
        for column, figures in rounds.items():
            rounded = float(f"{statistics.median(figure[name] for figure in figures) / scale:.3g}")
            cell = f"{rounded:g} {unit}"
            if column != "Bare":
                ratios = sorted(figure[name] / bare[name] for figure, bare in zip(figures, rounds["Bare"]))
                cell = f"**{statistics.median(ratios):.2f}×** ({ratios[0]:.2f}–{ratios[-1]:.2f}), {cell}"
            cells.append(cell)
        lines.append(f"| {title.format(api=api)} | {' | '.join(cells)} |")
    return "\n".join(lines)


def use_test_driver(api: Api) -> None:
    os.environ.update(api.test_settings)
    for name, path in api.test_paths.items():
        rest = os.environ.get(name) if name.endswith("_PATH") else None
        os.environ[name] = f"{path}:{rest}" if rest else str(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--api", choices=APIS, default="ocl")
    parser.add_argument("--test-driver", action="store_true", help="use the project's test driver, not the system's")
    parser.add_argument("--peer", metavar="'COMMAND'", help="a third column: what to put before a program to run it")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["calls", "processes", "throughput"],
                        help="measure one half of the table, or instead the throughput of clients that run at once")
    parser.add_argument("--client", help=argparse.SUPPRESS)
    parser.add_argument("--counts", type=int, nargs="+", default=CLIENT_COUNTS, help=argparse.SUPPRESS)
    parser.add_argument("--seconds", type=float, default=1.5, help=argparse.SUPPRESS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.client, options.measure, options.counts, options.seconds)))
        return
    if options.rounds < 1:
        parser.error("--rounds takes a number from 1 up")
    if "libcalrun" in os.environ.get("LD_PRELOAD", ""):
        parser.error("this shell is under calrun, so the bare column would not be bare")
    api = APIS[options.api]
    targets = ["product", api.client]
    if options.test_driver:
        if not api.test_driver:
            parser.error(f"{options.api} has no test driver")
        targets.append(api.test_driver)
    if subprocess.run([SOURCE / "scripts/build", *targets], stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"cannot build the benchmark for {options.api}")
    if options.test_driver:
        use_test_driver(api)

    client = str(BUILD / "tests" / api.client)
    columns: dict[str, list[str]] = {"Bare": [], "calrun": [str(BUILD / "bin/calrun")]}
    if options.peer:
        columns["Peer"] = shlex.split(options.peer)
    rounds: dict[str, list[dict[str, float]]] = {column: [{} for _ in range(options.rounds)] for column in columns}
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for part in [options.only] if options.only else ["calls", "processes"]:
            # The order alternates, so that drift favours no column.
            for column in list(columns)[:: -1 if number % 2 else 1]:
                rounds[column][number].update(measure_under(columns[column], client, part))
    print(table(api, rounds))


if __name__ == "__main__":
    main()
