"""Steps that run one program, which checks its own results, bare and then forwarded."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from . import markdown
from .host import JOBS
from .outcome import Outcome, Verdict, judge
from .processes import Ended
from .trial import BARE, FORWARDED, Trial, route_of

WAY_OUT = "--route direct"


def summary(ended: Ended) -> str:
    if ended.status == 0:
        return "passes"
    stages = re.findall("^stage: (.*)", ended.output, re.MULTILINE)
    return ended.description + (f" at stage '{stages[-1]}'" if stages else "")


@dataclass(frozen=True)
class Program:
    file: str  # A built program, or a script in jobs/
    needs_export_tables: bool = False
    may_be_refused: bool = False  # It is forced onto the shared route.

    def __call__(self, trial: Trial) -> Outcome:
        is_script = self.file.endswith(".py")
        command = [sys.executable, str(JOBS / self.file)] if is_script else [trial.host.program(self.file)]
        if self.needs_export_tables and trial.host.is_rehearsal:
            return expect_no_tables(trial, command, self.may_be_refused)
        return compare(trial, command, self.may_be_refused)


def compare(trial: Trial, command: list[str], may_be_refused: bool) -> Outcome:
    ends = {side: trial.run(side, command) for side in (BARE, FORWARDED)}
    bare, forwarded = ends.values()
    escaped = forwarded.status == 0 and not route_of(forwarded)
    differs = escaped or (bare.status == 0 and forwarded.status != 0)
    verdict = judge(None in (bare.status, forwarded.status), differs, bare.status != 0)
    # A refusal that the program survives long enough to report.
    if verdict == Verdict.DIFFERS and may_be_refused and forwarded.status == 1 and WAY_OUT in forwarded.output:
        verdict = Verdict.REFUSED
    details = markdown.calrun_lines(forwarded.output)
    for side, ended in ends.items():
        details += markdown.matches(f"The client's own context, {side}", "^context: (.*)", ended.output)
        if ended.status != 0:
            details += markdown.last_lines(f"The end of the log, {side}", ended.output)
    if verdict == Verdict.DIFFERS and not escaped:
        traced = trial.run(FORWARDED, command, "traced", CAL_MAX_VERBOSITY="bloat", CAL_ASYNC_CALLS="0")
        details += markdown.last_lines(f"Again, with each call waited for ({summary(traced)})", traced.output, 30)
    cell = "never reached the service" if escaped else f"{summary(forwarded)}, {route_of(forwarded) or 'unseen'}"
    if answer := re.search("^context: (has its own|has none)", forwarded.output, re.MULTILINE):
        cell += "; the client has " + ("no context" if answer[1] == "has none" else "a context of its own")
    return Outcome(verdict, summary(bare), cell, details)


def expect_no_tables(trial: Trial, command: list[str], is_shared: bool) -> Outcome:
    """The test driver has none of the runtime's tables. Direct, the program must end as it does bare. Shared, calrun
    must say why it gets an error."""
    bare, forwarded = (trial.run(side, command, CUDA_LOG_FILE="stderr") for side in (BARE, FORWARDED))
    lacks_table = bare.status == 1 and "cuGetExportTable" in bare.output
    is_right = forwarded.status == 1 and forwarded.output.count(WAY_OUT) == is_shared
    is_right = is_right and (is_shared or summary(forwarded) == summary(bare))
    details = markdown.calrun_lines(forwarded.output)
    if not (lacks_table and is_right):
        details += markdown.last_lines("Bare", bare.output) + markdown.last_lines("Forwarded", forwarded.output)
    ending = f"refused, in one line that names `{WAY_OUT}`" if is_shared else "ends as it does bare"
    return Outcome(Verdict.AS_EXPECTED if lacks_table and is_right else Verdict.UNEXPECTED,
                   "fails for want of an export table" if lacks_table else summary(bare),
                   ending if is_right else summary(forwarded), details)
