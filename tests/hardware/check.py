"""Compares programs bare and through calrun on this machine's GPU, and writes a report."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import time
import traceback
from pathlib import Path

from . import markdown
from .host import Host
from .outcome import Outcome, Skip, Verdict
from .processes import Runner
from .steps import STEPS, Step
from .trial import Trial

# Leaves time, within eight minutes, to end what is still running.
SECONDS = 460


def take(step: Step, host: Host, seconds: float | None) -> Outcome:
    try:
        trial = Trial(host, step.name, seconds or step.seconds, step.need(host), step.flags)
        return Outcome(Verdict.NOT_RUN, "no time was left") if host.runner.is_out_of_time() else step.run(trial)
    except Skip as reason:
        return Outcome(Verdict.SKIPPED, str(reason))
    except Exception:  # Time on a GPU is scarce, so the other steps still run.
        return Outcome(Verdict.NOT_RUN, "the check itself failed", "", markdown.last_lines("", traceback.format_exc()))


def complaint(host: Host, outcomes: dict[Step, Outcome]) -> str | None:
    verdicts = {step.name: outcome.verdict for step, outcome in outcomes.items()}
    # Nothing has an excuse to fail on the test driver.
    failed = [name for name, verdict in verdicts.items()
              if verdict.is_failure or (host.is_rehearsal and verdict == Verdict.FAILS_BARE)]
    if failed:
        return ", ".join(failed)
    return None if Verdict.PASSES in verdicts.values() else "no step passed"


def report(host: Host, outcomes: dict[Step, Outcome], durations: dict[Step, float]) -> str:
    rows = ([step.title, outcome.bare, outcome.forwarded, outcome.verdict.value, f"{durations.get(step, 0):.0f} s"]
            for step, outcome in outcomes.items())
    failure = complaint(host, outcomes)
    blocks = ["# calrun hardware check", "\n".join(f"- {name}: {fact}" for name, fact in host.facts.items()),
              markdown.table(["Step", "Bare", "Through calrun", "Verdict", "Time"], rows),
              f"**The check fails: {failure}.**" if failure
              else "All that passes bare also passes through calrun, or is refused."]
    for step, outcome in outcomes.items():
        if outcome.details:
            blocks += [f"## {step.title}", f"Logs: `logs/{step.name}.*`", *outcome.details]
    return "\n\n".join(blocks) + "\n"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [step.name for step in STEPS]
    parser.add_argument("--output", type=Path, default="hardware-report", help="where report.md and logs/ go")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="STEP", help=", ".join(names))
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the limit on the whole run")
    parser.add_argument("--step-seconds", type=float, help="the limit on each side of each step, in place of its own")
    if "libcalrun" in os.environ.get("LD_PRELOAD", ""):
        parser.error("this shell is under calrun, so the bare side would not be bare")
    return parser.parse_args()


def main(root: Path) -> int:
    options = parse_options()
    runner = Runner(options.seconds)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.stop())
    logs = options.output.resolve() / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    for pattern in ["host.log", *(f"{step.name}.*.log" for step in STEPS)]:
        for stale in logs.glob(pattern):
            stale.unlink()

    host = Host(root, logs, runner)
    file = options.output / "report.md"
    outcomes = {step: Outcome(Verdict.NOT_RUN) for step in STEPS if step.name in options.only}
    durations: dict[Step, float] = {}
    # The report is always up to date, in case the machine goes down.
    file.write_text(report(host, outcomes, durations), "utf-8")
    for step in outcomes:
        start = time.monotonic()
        outcomes[step] = take(step, host, options.step_seconds)
        durations[step] = time.monotonic() - start
        file.write_text(report(host, outcomes, durations), "utf-8")
        print(f"{step.title}: {outcomes[step].verdict.value.strip('*')}", file=sys.stderr)
    failure = complaint(host, outcomes)
    print(f"The check {f'fails: {failure}' if failure else 'passes'}. Its report is {file}")
    return 1 if failure else 0
