"""Steps that run one program, which checks its own results, bare and then forwarded."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass

from . import markdown
from .host import JOBS
from .outcome import Outcome, Verdict, judge
from .processes import Ended
from .trial import BARE, FORWARDED, Trial, reached_service

WAY_OUT = "CAL_ENABLE_CUDA_IN_CALRUN=0"


def summary(ended: Ended) -> str:
    if ended.status == 0:
        return "passes"
    stages = re.findall("^stage: (.*)", ended.output, re.MULTILINE)
    return ended.description + (f" at stage '{stages[-1]}'" if stages else "")


@dataclass(frozen=True)
class Program:
    file: str  # A built program, or a script in jobs/
    needs_export_tables: bool = False

    def __call__(self, trial: Trial) -> Outcome:
        is_script = self.file.endswith(".py")
        command = [sys.executable, str(JOBS / self.file)] if is_script else [trial.host.program(self.file)]
        if self.needs_export_tables and trial.host.is_rehearsal:
            return expect_refusal(trial, command)
        return compare(trial, command)


def compare(trial: Trial, command: list[str]) -> Outcome:
    ends = {side: trial.run(side, command) for side in (BARE, FORWARDED)}
    bare, forwarded = ends.values()
    escaped = forwarded.status == 0 and not reached_service(forwarded)
    differs = escaped or (bare.status == 0 and forwarded.status != 0)
    verdict = judge(None in (bare.status, forwarded.status), differs, bare.status != 0)
    details = markdown.calrun_lines(forwarded.output)
    for side, ended in ends.items():
        details += markdown.matches(f"The client's own context, {side}", "^context: (.*)", ended.output)
        if ended.status != 0:
            details += markdown.last_lines(f"The end of the log, {side}", ended.output)
    if verdict == Verdict.DIFFERS and not escaped:
        traced = trial.run(FORWARDED, command, "traced", CAL_MAX_VERBOSITY="bloat", CAL_ASYNC_CALLS="0")
        details += markdown.last_lines(f"Again, with each call waited for ({summary(traced)})", traced.output, 30)
    cell = "never reached the service" if escaped else summary(forwarded)
    if answer := re.search("^context: (has its own|has none)", forwarded.output, re.MULTILINE):
        cell += "; the client has " + ("no context" if answer[1] == "has none" else "**a context of its own**")
    return Outcome(verdict, summary(bare), cell, details)


def expect_refusal(trial: Trial, command: list[str]) -> Outcome:
    """The test driver has none of the runtime's tables. The program must get an error, and calrun must say why."""
    bare = trial.run(BARE, command, CUDA_LOG_FILE="stderr")
    forwarded = trial.run(FORWARDED, command)
    lacks_table = bare.status == 1 and "cuGetExportTable" in bare.output
    is_refused = forwarded.status == 1 and forwarded.output.count(WAY_OUT) == 1
    details = markdown.calrun_lines(forwarded.output)
    if not (lacks_table and is_refused):
        details += markdown.last_lines("Bare", bare.output) + markdown.last_lines("Forwarded", forwarded.output)
    return Outcome(Verdict.AS_EXPECTED if lacks_table and is_refused else Verdict.UNEXPECTED,
                   "fails for want of an export table" if lacks_table else summary(bare),
                   f"refused, in one line that names `{WAY_OUT}`" if is_refused else summary(forwarded), details)
