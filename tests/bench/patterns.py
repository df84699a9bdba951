"""Times everyday patterns of calls, in interleaved pairs, and counts their round trips."""

# The hardware check packs this file for Python 3.8.
from __future__ import annotations

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, List

from .measure import Client
from .report import draw

Middle = Callable[[List[float]], float]
# How long one side of a pair takes, at the slowest column's speed.
MICROSECONDS = 30_000


@dataclass
class Row:
    title: str
    # By column, one operation's time in each round.
    times: dict[str, list[float]]
    round_trips: float

    def ratios(self, column: str) -> list[float]:
        return sorted(own / bare for own, bare in zip(self.times[column], self.times["Bare"]))

    def ratio(self, column: str) -> float:
        return statistics.median(self.ratios(column))


def titles_of(program: str, prefix: list[str]) -> list[str]:
    return subprocess.run([*prefix, program], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def round_trips_of(prefix: list[str], program: str, title: str) -> float:
    """For one operation, once the first samples are over. A wait of the program's own is none."""
    def count(samples: int) -> tuple[int, int]:
        result = subprocess.run([*prefix, "--summary", "--json", program, title], input=f"{samples}\n",
                                capture_output=True, text=True, check=True)
        functions = json.loads(result.stderr.splitlines()[-1])["functions"]
        return sum(each["round_trips"] for each in functions), samples * int(result.stdout.split()[1])

    (trips_before, operations_before), (trips, operations) = count(10), count(30)
    return (trips - trips_before) / (operations - operations_before)


def time_pattern(program: str, title: str, columns: dict[str, list[str]], rounds: int) -> dict[str, list[float]]:
    def sample(client: Client, count: int) -> tuple[float, int]:
        client.tell(count)
        time, operations = client.hear()
        return float(time), int(operations)

    clients = {column: Client(*prefix, program, title) for column, prefix in columns.items()}
    slowest = max(time * operations for time, operations in (sample(client, 5) for client in clients.values()))
    count = max(3, int(MICROSECONDS / slowest))
    times: dict[str, list[float]] = {column: [] for column in columns}
    for number in range(rounds):
        for column in list(columns)[:: -1 if number % 2 else 1]:
            times[column].append(sample(clients[column], count)[0])
    for client in clients.values():
        client.end()
    return times


def measure(program: str, columns: dict[str, list[str]], rounds: int, words: str, hogs: int) -> list[Row]:
    """The worst come first. `hogs` processes keep cores busy meanwhile."""
    titles = [title for title in titles_of(program, columns["calrun"]) if words.lower() in title.lower()]
    if not titles:
        sys.exit(f"no pattern's title has '{words}'")
    trips = [round_trips_of(columns["calrun"], program, title) for title in titles]
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(hogs)]
    try:
        rows = [Row(title, time_pattern(program, title, columns, rounds), each) for title, each in zip(titles, trips)]
    finally:
        for process in busy:
            process.kill()
    return sorted(rows, key=lambda row: -row.ratio("calrun"))


def table(rows: list[Row]) -> str:
    def amount(times: list[float]) -> str:
        return f"{float(f'{statistics.median(times):.3g}'):,g} µs"

    def cell(row: Row, column: str) -> str:
        each = row.ratios(column)
        return f"**{row.ratio(column):.2f}×** ({each[0]:.2f}–{each[-1]:.2f}), {amount(row.times[column])}"

    def summary(title: str, chosen: list[Row], middle: Middle = statistics.geometric_mean) -> list[str]:
        return [title, "", *(f"**{middle([row.ratio(column) for row in chosen]):.2f}×**" for column in others), ""]

    others = list(rows[0].times)[1:]
    lines = [["", "Bare", *others, "Round trips"], ["---"] * (len(others) + 3)]
    lines += [[row.title, amount(row.times["Bare"]), *(cell(row, column) for column in others),
               f"{round(row.round_trips, 2):g}"] for row in rows]
    lines.append(summary("Geometric mean", rows))
    longer = [row for row in rows if statistics.median(row.times["Bare"]) >= 1]
    if longer and longer != rows:
        lines.append(summary("The same, of rows that take 1 µs or more bare", longer))
        lines.append(summary("Their median", longer, statistics.median))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def plot(rows: list[Row], file: Path) -> None:
    """A bar spans the pairs."""
    script = [f"set terminal svg size 820,{70 + 16 * len(rows)} font ',11' background 'white' noenhanced",
              "set logscale x 2", "set grid", "unset key", f"set yrange [{len(rows)}:-1]",
              "set xlabel 'Time through calrun, over bare'", "set arrow from 1, graph 0 to 1, graph 1 nohead",
              "plot '-' using 2:0:3:4:yticlabels(1) with xerrorbars pointtype 7 pointsize 0.5"]
    for row in rows:
        each = row.ratios("calrun")
        script.append(f'"{row.title}" {row.ratio("calrun"):.3f} {each[0]:.3f} {each[-1]:.3f}')
    draw([*script, "e"], file)
