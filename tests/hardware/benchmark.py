"""The step that measures clients of small kernels: bare, under calrun and, for CUDA, under MPS."""

from __future__ import annotations

import json
import math
import sys
import time
from dataclasses import dataclass, field
from typing import Sequence

from bench import measure as measuring
from bench.apis import APIS, Api
from bench.report import ROWS

from . import markdown
from .mps import private_mps
from .outcome import Outcome, Skip, judge
from .processes import Ended
from .trial import BARE, FORWARDED, Trial

CLIENT_COUNTS = (1, 4, 8, 16)
# The number of clients, the goal, and the least ratio to the bare throughput that meets it.
GOALS = [(8, "8 clients get at least 3 times the bare throughput", 3), (1, "One client loses at most 5%", 0.95)]


@dataclass
class Column:
    figures: dict[str, float] = field(default_factory=dict)
    failure: Ended | None = None

    def rate(self, count: int) -> float | None:
        """Launches a second, of all clients together."""
        each = self.figures.get(f"shared_{count}")
        return 1e6 / each if each else None

    @property
    def summary(self) -> str:
        return self.failure.description if self.failure else "results are right"


def measure(trial: Trial, api: Api, side: str, counts: Sequence[int], **variables: str) -> Column:
    """Each count has a command of its own, so a failure keeps the figures before it."""
    command = [sys.executable, measuring.__file__, trial.host.program(api.client)]
    is_rehearsal = trial.host.is_rehearsal
    parts = [["throughput", "--counts", str(count), "--seconds", "0.1" if is_rehearsal else "2"] for count in counts]
    deadline = time.monotonic() + trial.seconds
    column = Column()
    for part in parts if is_rehearsal else [*parts, ["calls"]]:
        ended = trial.run(side, command + part, "", deadline - time.monotonic(), math.inf, **variables)
        if ended.status != 0:
            column.failure = ended
            break
        column.figures.update(json.loads([line for line in ended.output.splitlines() if line.startswith("{")][-1]))
    return column


def measure_mps(trial: Trial, api: Api, counts: Sequence[int]) -> Column:
    with private_mps(trial.host) as mps:
        column = measure(trial, api, "mps", counts, **mps.variables)
        if not column.failure and not mps.has_served():
            raise Skip("its daemon started no server, so the clients ran bare")
        return column


def tables(api: Api, columns: dict[str, Column]) -> list[str]:
    def cell(value: float | None, bare: float | None, form: str) -> str:
        return "—" if value is None else format(value, form) + (f" ({value / bare:.2f}×)" if bare else "")

    def cells(values: list[float | None], form: str) -> list[str]:
        return [cell(value, values[0] if index else None, form) for index, value in enumerate(values)]

    rates = [[str(count), *cells([column.rate(count) for column in columns.values()], ",.0f")]
             for count in CLIENT_COUNTS]
    calls = [[title.format(api=api), *cells([column.figures.get(name) for column in columns.values()], ",.2f")]
             for name, title, _, _ in ROWS if name in columns["Bare"].figures and not name.startswith("shared")]
    blocks = ["Launches a second, of all clients together:", markdown.table(["Clients", *columns], rates)]
    return blocks + ([markdown.table(["One client, in µs", *columns], calls)] if calls else [])


def goals(bare: Column, forwarded: Column) -> list[str]:
    lines = []
    for count, goal, least in GOALS:
        before, after = bare.rate(count), forwarded.rate(count)
        if before and after:
            lines.append(f"{goal}: **{'met' if after / before >= least else 'not met'}** ({after / before:.3f}×).")
        else:
            lines.append(f"{goal}: not measured.")
    return lines


@dataclass(frozen=True)
class Benchmark:
    api: str
    rehearsed: tuple[int, ...] = CLIENT_COUNTS  # The numbers of clients in a rehearsal

    def __call__(self, trial: Trial) -> Outcome:
        api = APIS[self.api]
        counts = self.rehearsed if trial.host.is_rehearsal else CLIENT_COUNTS
        bare = measure(trial, api, BARE, [1] if self.api == "cuda" and trial.host.is_exclusive else counts)
        forwarded = measure(trial, api, FORWARDED, counts)
        columns = {"Bare": bare, "calrun": forwarded}
        notes = []
        if self.api == "cuda":
            try:
                columns["MPS"] = measure_mps(trial, api, counts)
            except Skip as reason:
                notes.append(f"MPS is skipped: {reason}.")
        for title, column in columns.items():
            if column.failure:
                notes += markdown.block(f"{title} failed", [*column.failure.output.splitlines()[-15:], column.summary])
        hangs = any(column.failure and column.failure.status is None for column in (bare, forwarded))
        verdict = judge(hangs, bool(forwarded.failure and not bare.failure), bool(bare.failure))
        return Outcome(verdict, bare.summary, " ".join([f"{forwarded.summary}.", *goals(bare, forwarded)]),
                       tables(api, columns) + notes)
