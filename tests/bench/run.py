"""Measures an OpenCL program bare, through calrun and under a peer, in interleaved rounds. See docs/performance.md."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
import uuid
from pathlib import Path

MARK = "CALRUN_BENCH_COLUMN"
RANK_COUNTS = (1, 4, 16)
# Name, title, unit, and how many of the measured unit (microseconds or kilobytes) make one.
ROWS = [
    ("launch_and_wait", "Launch, then `clFinish`", "µs", 1),
    ("enqueue", "Set an argument and enqueue: caller's time", "µs", 1),
    ("stream", "2,000 launches, then `clFinish`: each", "µs", 1),
    ("small_read", "Blocking 4-byte read", "µs", 1),
    ("large_write", "Blocking 64 MiB write", "ms", 1e3),
    ("large_read", "Blocking 64 MiB read", "ms", 1e3),
    ("start_up", "A process that runs one kernel, service warm", "ms", 1e3),
    *((f"time_{count}", f"{count} rank(s) of 10,000 launches: time", "ms", 1e3) for count in RANK_COUNTS),
    *((f"memory_{count}", f"{count} rank(s): memory, service included", "MB", 1e3) for count in RANK_COUNTS),
]


def marked_processes(mark: str) -> list[Path]:
    """All that a column started. Services inherit the mark, whoever's they are."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(process.name) != os.getpid() and f"{MARK}={mark}".encode() in (process / "environ").read_bytes():
                found.append(process)
        except OSError:
            continue
    return found


def proportional_memory(process: Path) -> int:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def time_once(client: str) -> float:
    start = time.perf_counter()
    subprocess.run([client, "once"], check=True)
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


def measure(client: str, part: str) -> dict[str, float]:
    """Runs under the column's command, so the first client warms its service for the others."""
    time_once(client)
    if part == "calls":
        lines = subprocess.run([client, "calls"], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}
    figures = {"start_up": statistics.median(time_once(client) for _ in range(9))}
    for count in RANK_COUNTS:
        figures |= measure_ranks(client, count)
    return figures


def measure_under(prefix: list[str], client: str, part: str) -> dict[str, float]:
    mark = uuid.uuid4().hex
    command = [*prefix, sys.executable, __file__, "--client", client, "--measure", part]
    result = subprocess.run(command, env=os.environ | {MARK: mark}, stdout=subprocess.PIPE, text=True, check=False)
    answers = [line for line in result.stdout.splitlines() if line.startswith("{")]
    if result.returncode != 0 or not answers:
        sys.exit(f"the benchmark failed under '{shlex.join(prefix)}'")
    # A service that is still ending would share the next column's cores and pages.
    deadline = time.monotonic() + 10
    while marked_processes(mark) and time.monotonic() < deadline:
        time.sleep(0.02)
    return dict(json.loads(answers[-1]))


def table(rounds: dict[str, list[dict[str, float]]]) -> str:
    lines = ["| | " + " | ".join(rounds) + " |", "|---" * (len(rounds) + 1) + "|"]
    for name, title, unit, scale in ROWS:
        if name not in rounds["Bare"][0]:
            continue
        cells = []
        for column, figures in rounds.items():
            cell = f"{statistics.median(figure[name] for figure in figures) / scale:.3g} {unit}"
            if column != "Bare":
                ratios = sorted(figure[name] / bare[name] for figure, bare in zip(figures, rounds["Bare"]))
                cell = f"**{statistics.median(ratios):.2f}×** ({ratios[0]:.2f}–{ratios[-1]:.2f}), {cell}"
            cells.append(cell)
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--peer", metavar="'COMMAND'", help="a third column: what to put before a program to run it")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["calls", "processes"], help="measure one half of the table")
    parser.add_argument("--calrun", help=argparse.SUPPRESS)
    parser.add_argument("--client", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.client, options.measure)))
        return
    if options.rounds < 1:
        parser.error("--rounds takes a number from 1 up")
    if "libcalrun" in os.environ.get("LD_PRELOAD", ""):
        parser.error("this shell is under calrun, so the bare column would not be bare")

    columns = {"Bare": [], "calrun": [options.calrun]} | ({"Peer": shlex.split(options.peer)} if options.peer else {})
    rounds: dict[str, list[dict[str, float]]] = {column: [{} for _ in range(options.rounds)] for column in columns}
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for part in [options.only] if options.only else ["calls", "processes"]:
            # The order alternates, so that drift favours no column.
            for column in list(columns)[:: -1 if number % 2 else 1]:
                rounds[column][number] |= measure_under(columns[column], options.client, part)
    print(table(rounds))


if __name__ == "__main__":
    main()
