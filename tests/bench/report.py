"""Turns the benchmark's rounds into a table and a plot."""

# The hardware check runs this file on Python 3.8.
from __future__ import annotations

import statistics
import subprocess
from pathlib import Path
from typing import Dict, List

from .apis import Api
from .measure import CLIENT_COUNTS, RANK_COUNTS, Figures

# By column, of which the first is "Bare".
Rounds = Dict[str, List[Figures]]

# Name, title, unit, and how many of the measured unit (microseconds or kilobytes) make one.
ROWS = [
    ("enqueue", "{api.enqueue}: caller's time", "µs", 1),
    ("launch_and_wait", "{api.launch}, then `{api.wait}`", "µs", 1),
    ("stream", "2,000 launches, then `{api.wait}`: each", "µs", 1),
    ("small_read", "Blocking 4-byte read", "µs", 1),
    ("first_write", "The first 64 MiB write to a new buffer", "ms", 1e3),
    ("large_write", "Blocking 64 MiB write", "ms", 1e3),
    ("large_read", "Blocking 64 MiB read", "ms", 1e3),
    ("start_up", "A process that runs one kernel, service warm", "ms", 1e3),
    *((f"time_{count}", f"{count} rank(s) of 10,000 launches: time", "ms", 1e3) for count in RANK_COUNTS),
    *((f"memory_{count}", f"{count} rank(s): memory, service included", "MB", 1e3) for count in RANK_COUNTS),
    *((f"shared_{count}", f"{count} client(s) at once: time for each launch", "µs", 1) for count in CLIENT_COUNTS),
    ("growth", "A round's time with 128 clients over that with 16", "times", 1),
    ("alone", "A kernel's launch and wait, alone", "µs", 1),
    ("equal", "Beside the flood, at equal priority", "µs", 1),
    ("favoured", "Beside the flood, at high priority", "µs", 1),
    ("cold", "A process that runs one kernel, with the service's start", "ms", 1e3),
    ("cold_true", "`/bin/true`, with the service's start", "ms", 1e3),
    ("preloaded", "`/bin/true`, with the shim preloaded", "ms", 1e3),
    ("gemm", "CLBlast's SGEMM: a billion operations", "ms", 1e3),
    ("clpeak", "clpeak's single-precision tests: a billion operations", "ms", 1e3),
    ("hashcat", "hashcat: a billion MD5 hashes", "s", 1e6),
    ("ffmpeg", "FFmpeg: the whole of a run that transposes 60 frames", "ms", 1e3),
    ("opencv", "OpenCV: four filters on a frame", "ms", 1e3),
    ("tinygrad", "tinygrad: a small network's inference", "µs", 1),
    ("openmm", "OpenMM: 100 steps of 500 atoms", "ms", 1e3),
    ("dpctl", "dpctl on Intel's CPU runtime: 21 small operations", "µs", 1),
    ("posted", "A posted launch: caller's time", "ns", 1e-3),
    ("waited", "A waited call, `{api.wait}`", "µs", 1),
]


def median_of(figures: list[Figures], name: str) -> float:
    return statistics.median(each[name] for each in figures)


def table(api: Api, rounds: Rounds) -> str:
    def amount(column: str, name: str) -> str:
        return f"{float(f'{median_of(rounds[column], name) / scale:.3g}'):,g} {unit}"

    def ratios(column: str, name: str) -> list[float]:
        return sorted(figures[name] / bare[name] for figures, bare in zip(rounds[column], rounds["Bare"]))

    def cells(column: str, name: str) -> list[str]:
        each = ratios(column, name)
        main = f"**{statistics.median(each):.2f}×** ({each[0]:.2f}–{each[-1]:.2f}), {amount(column, name)}"
        return [main, *(f"{statistics.median(ratios(column, name + kind)):.2f}×, {amount(column, name + kind)}"
                        if name + kind in measured else "" for kind in kinds)]

    measured, others = rounds["Bare"][0], list(rounds)[1:]
    kinds = {kind: title for kind, title in ((".p99", "Its p99"), (".cpu", "Its CPU time"))
             if any(name.endswith(kind) for name in measured)}
    rows = [["", "Bare", *(title for column in others for title in (column, *kinds.values()))]]
    rows.append(["---"] * len(rows[0]))
    for name, title, unit, scale in ROWS:
        if name in measured:
            rows.append([title.format(api=api), amount("Bare", name),
                         *(cell for column in others for cell in cells(column, name))])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot_throughput(rounds: Rounds, file: Path) -> None:
    """With gnuplot. A bar spans the rounds."""
    script = ["set terminal svg size 640,360 background 'white'", "set logscale x 2", "set xrange [0.8:160]",
              "set yrange [0:*]", "set grid", "set key bottom right", "set xlabel 'Clients'",
              "set ylabel 'Thousand launches a second, of all clients'",
              "plot " + ", ".join(f"'-' with yerrorlines linewidth 2 title '{column}'" for column in rounds)]
    for figures in rounds.values():
        for count in CLIENT_COUNTS:
            rates = sorted(1e3 / each[f"shared_{count}"] for each in figures)
            script.append(f"{count} {statistics.median(rates)} {rates[0]} {rates[-1]}")
        script.append("e")
    draw(script, file)


def draw(script: list[str], file: Path) -> None:
    drawn = subprocess.run(["gnuplot"], input="\n".join(script), stdout=subprocess.PIPE, text=True, check=True)
    file.write_text(drawn.stdout)
