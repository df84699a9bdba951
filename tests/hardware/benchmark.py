"""The step that measures clients of small kernels: bare, on each route and, for CUDA, under MPS."""

from __future__ import annotations

import json
import math
import re
import statistics
import sys
import time
from dataclasses import dataclass, field, replace
from typing import Sequence

from bench import measure as measuring
from bench.apis import APIS, Api
from bench.report import ROWS

from . import markdown
from .outcome import Outcome, judge
from .processes import Ended
from .trial import BARE, FORWARDED, Trial

COLUMNS = {"Bare": (), "Shared": ("--route", "shared"), "Direct": ("--route", "direct"),
           "MPS": ("--route", "direct", "--mps")}
ROUNDS = 5
# The goal, the number of clients, the two columns, and the least ratio of their throughputs that meets it.
GOALS = [("Shared, 8 clients get 3 times the bare throughput", 8, "Shared", "Bare", 3),
         ("Shared, 8 clients are ahead of MPS", 8, "Shared", "MPS", 1),
         ("Shared, one client loses at most 5%", 1, "Shared", "Bare", 0.95),
         ("Direct, one client is within 1% of bare", 1, "Direct", "Bare", 0.99)]


@dataclass
class Column:
    samples: dict[str, list[float]] = field(default_factory=dict)
    failure: Ended | None = None
    log: str = ""

    @property
    def figures(self) -> dict[str, float]:
        return {name: statistics.median(values) for name, values in self.samples.items()}

    def rate(self, count: int) -> float | None:
        """Launches a second, of all clients together."""
        each = self.figures.get(f"shared_{count}")
        return 1e6 / each if each else None

    @property
    def summary(self) -> str:
        return self.failure.description if self.failure else "results are right"


def measure(trial: Trial, api: Api, title: str, column: Column, part: list[str], deadline: float) -> None:
    if column.failure or "runs without MPS" in column.log:
        return
    command = [sys.executable, measuring.__file__, trial.host.program(api.client), *part]
    ended = replace(trial, flags=COLUMNS[title]).run(FORWARDED if COLUMNS[title] else BARE, command, title.lower(),
                                                     deadline - time.monotonic(), math.inf)
    column.log += ended.output
    if ended.status != 0:
        column.failure = ended
        return
    for name, value in json.loads([line for line in ended.output.splitlines() if line.startswith("{")][-1]).items():
        column.samples.setdefault(name, []).append(value)


def tables(api: Api, counts: Sequence[int], columns: dict[str, Column]) -> list[str]:
    def cell(value: float | None, bare: float | None, form: str) -> str:
        return "—" if value is None else format(value, form) + (f" ({value / bare:.2f}×)" if bare else "")

    def cells(values: list[float | None], form: str) -> list[str]:
        return [cell(value, values[0] if index else None, form) for index, value in enumerate(values)]

    rates = [[str(count), *cells([column.rate(count) for column in columns.values()], ",.0f")]
             for count in sorted(counts)]
    calls = [[title.format(api=api), *cells([column.figures.get(name) for column in columns.values()], ",.2f")]
             for name, title, _, _ in ROWS if name in columns["Bare"].figures and not name.startswith("shared")]
    blocks = ["Launches a second, of all clients together:", markdown.table(["Clients", *columns], rates)]
    return blocks + ([markdown.table(["One client, in µs", *columns], calls)] if calls else [])


def goals(counts: Sequence[int], columns: dict[str, Column]) -> list[str]:
    lines = []
    for goal, count, ours, theirs, least in GOALS:
        after, before = (columns.get(title, Column()).rate(count) for title in (ours, theirs))
        if before and after:
            lines.append(f"{goal}: **{'met' if after / before >= least else 'not met'}** ({after / before:.3f}×).")
        elif count in counts:
            lines.append(f"{goal}: not measured.")
    return lines


@dataclass(frozen=True)
class Benchmark:
    api: str
    counts: tuple[int, ...]  # Of clients
    has_calls: bool = False  # One client's single calls too

    def __call__(self, trial: Trial) -> Outcome:
        api = APIS[self.api]
        columns = {title: Column() for title in (COLUMNS if self.api == "cuda" else ("Bare", "Shared", "Direct"))}
        deadline = time.monotonic() + trial.seconds * len(columns)
        is_rehearsal = trial.host.is_rehearsal
        for count in self.counts:
            # One process's rate depends on the core that it gets, so the columns are interleaved.
            rounds = ROUNDS if count == 1 and not is_rehearsal else 1
            part = ["throughput", "--counts", str(count), "--seconds", "0.1" if is_rehearsal else str(2 / rounds)]
            for title in [*columns] * rounds:
                # A GPU in an exclusive mode takes one context at a time.
                if count == 1 or not (self.api == "cuda" and trial.host.is_exclusive and title in ("Bare", "Direct")):
                    measure(trial, api, title, columns[title], part, deadline)
        for title in columns if self.has_calls and not is_rehearsal else ():
            measure(trial, api, title, columns[title], ["calls"], deadline)
        notes = []
        if reason := re.search("runs without MPS: (.*)", columns.get("MPS", Column()).log):
            del columns["MPS"]
            notes.append(f"MPS is skipped: {reason[1]}.")
        for title, column in columns.items():
            if column.failure:
                notes += markdown.block(f"{title} failed", [*column.failure.output.splitlines()[-15:], column.summary])
        bare, *others = columns.values()
        worst = next((column for column in others if column.failure), others[0])
        hangs = any(column.failure and column.failure.status is None for column in columns.values())
        verdict = judge(hangs, bool(worst.failure and not bare.failure), bool(bare.failure))
        return Outcome(verdict, bare.summary, " ".join([f"{worst.summary}.", *goals(self.counts, columns)]),
                       tables(api, self.counts, columns) + notes)
