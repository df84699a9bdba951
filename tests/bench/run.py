"""Measures a program bare, through calrun and under a peer, in interleaved rounds. See docs/performance.md."""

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

from . import measure, patterns, report
from .apis import APIS, BUILD, SOURCE
from .measure import MARK, Figures

# Each with the APIs that have it.
PARTS = {"calls": APIS.keys(), "processes": APIS.keys(), "throughput": APIS.keys(), "starts": APIS.keys(),
         "flood": {"ocl"}, "programs": {"ocl"}, "loops": {"ocl"}, "layer": {"cuda", "l0"},
         "patterns": APIS.keys()}


def await_end_of_column() -> None:
    """A service that is still ending would share the next measurement's cores and pages."""
    deadline = time.monotonic() + 10
    while measure.marked_processes(os.environ[MARK]) and time.monotonic() < deadline:
        time.sleep(0.02)


def time_cold(*command: str) -> float:
    def once() -> float:
        elapsed = measure.time_of(*command)
        await_end_of_column()
        return elapsed

    return statistics.median(once() for _ in range(9))


def measure_under(prefix: list[str], client: str, part: str) -> Figures:
    os.environ[MARK] = uuid.uuid4().hex
    command = [*prefix, sys.executable, measure.__file__, client, part]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    answers = [line for line in result.stdout.splitlines() if line.startswith("{")]
    if result.returncode != 0 or not answers:
        sys.exit(f"the benchmark failed under '{shlex.join(prefix)}'" if prefix else "the benchmark failed bare")
    await_end_of_column()
    figures: Figures = json.loads(answers[-1])
    if part == "starts":
        figures |= {"cold": time_cold(*prefix, client, "once"), "cold_true": time_cold(*prefix, "/bin/true")}
    return figures


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--api", choices=APIS, default="ocl")
    parser.add_argument("--test-driver", action="store_true", help="use the project's test driver, not the system's")
    parser.add_argument("--direct", action="store_true", help="a column for the direct route, under a memory limit")
    parser.add_argument("--peer", metavar="'COMMAND'", help="a further column: what to put before a program to run it")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=["calls", "processes"], metavar="PART",
                        help=f"of {', '.join(PARTS)}; the first two by default")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the throughput or the patterns, as SVG")
    parser.add_argument("--title", default="", metavar="WORDS", help="only the patterns whose titles have these")
    parser.add_argument("--busy", action="store_true", help="time the patterns while all cores are kept busy")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes a number from 1 up")
    if "libcalrun" in os.environ.get("LD_PRELOAD", ""):
        parser.error("this shell is under calrun, so the bare column would not be bare")
    if options.test_driver and not APIS[options.api].test_driver:
        parser.error(f"{options.api} has no test driver")
    for part in options.only:
        if options.api not in PARTS[part]:
            parser.error(f"the part '{part}' is only for {' and '.join(sorted(PARTS[part]))}")
    if "layer" in options.only and (len(options.only) > 1 or not options.test_driver):
        parser.error("the part 'layer' needs --test-driver, and a run of its own")
    if "patterns" in options.only and len(options.only) > 1:
        parser.error("the part 'patterns' needs a run of its own")
    if (options.title or options.busy) and options.only != ["patterns"]:
        parser.error("--title and --busy need --only patterns")
    if options.plot and not {"throughput", "patterns"} & set(options.only):
        parser.error("--plot needs --only throughput or --only patterns")
    return options


def main() -> None:
    options = parse_options()
    api = APIS[options.api]
    if options.plot or {"programs", "loops"} & set(options.only):
        subprocess.run([SOURCE / "scripts/install-packages", "bench"], check=True)
    if "loops" in options.only:
        subprocess.run([SOURCE / "scripts/install-test-tools"], check=True)
    program = api.patterns if options.only == ["patterns"] else api.client
    targets = ["product", program, *([api.test_driver] if options.test_driver and api.test_driver else [])]
    if subprocess.run([SOURCE / "scripts/build", *targets], stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(f"cannot build the benchmark for {options.api}")
    if options.test_driver:
        api.use_test_driver()
    if "layer" in options.only:
        # A driver that does nothing fails the self-test, and would be sent direct.
        os.environ.update(api.idle_settings, CAL_ROUTE="shared")

    client = str(BUILD / "tests" / program)
    columns: dict[str, list[str]] = {"Bare": [], "calrun": [str(BUILD / "bin/calrun")]}
    if options.direct:
        columns["Direct"] = [*columns["calrun"], "--route", "direct", "--memory-limit", "90%"]
    if options.peer:
        columns["Peer"] = shlex.split(options.peer)
    if options.only == ["patterns"]:
        hogs = len(os.sched_getaffinity(0)) if options.busy else 0
        rows = patterns.measure(client, columns, options.rounds, options.title, hogs)
        print(patterns.table(rows))
        if options.plot:
            patterns.plot(rows, options.plot)
        return
    rounds: report.Rounds = {column: [{} for _ in range(options.rounds)] for column in columns}
    for number in range(options.rounds):
        print(f"round {number + 1} of {options.rounds}", file=sys.stderr)
        for part in options.only:
            # The order alternates, so that drift favours no column.
            for column in list(columns)[:: -1 if number % 2 else 1]:
                rounds[column][number].update(measure_under(columns[column], client, part))
    print(report.table(api, rounds))
    if options.plot:
        report.plot_throughput(rounds, options.plot)


if __name__ == "__main__":
    main()
