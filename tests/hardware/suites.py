"""Steps that run a GoogleTest program on both sides, and compare test by test."""

from __future__ import annotations

import os
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from . import markdown
from .outcome import Outcome, Verdict, judge
from .processes import Ended
from .trial import BARE, FORWARDED, Trial, route_of

PASSED, SKIPPED, FAILED, HUNG, NOT_RUN = "passed", "skipped", "failed", "timed out", "not run"
STATES = {"OK": PASSED, "SKIPPED": SKIPPED, "FAILED": FAILED}
LONGEST_TEST = 15
MOST_SHARDS = 4
MOST_QUOTED = 20


@dataclass(frozen=True)
class Result:
    state: str
    output: str = ""


def names_in(listing: str) -> list[str]:
    families = re.findall(r"^(\S+\.)(?: .*)?\n((?:  .*\n)+)", listing, re.MULTILINE)
    return [suite + line.split()[0] for suite, tests in families for line in tests.splitlines()]


def results_in(ended: Ended) -> dict[str, Result]:
    """Up to the first test that does not pass, after which GoogleTest calls all others skipped."""
    results = {}
    for section in ended.output.split("[ RUN      ] ")[1:]:
        name, _, output = section.partition("\n")
        end = re.search(rf"\[ +(OK|SKIPPED|FAILED) +\] {re.escape(name)}", output)
        if end is None:
            results[name] = Result(HUNG if ended.status is None else FAILED, f"{output}[{ended.description}]")
        else:
            results[name] = Result(STATES[end[1]], output[:end.start()])
        if results[name].state in (FAILED, HUNG):
            break
    return results


class Shard:
    """Goes on in a new process after a failure, so that a crash, a hang or a sticky error costs only one test."""

    def __init__(self, trial: Trial, program: str, side: str, number: int, names: list[str]) -> None:
        self.trial, self.program, self.side, self.number, self.names = trial, program, side, number, names
        self.results = dict.fromkeys(names, Result(NOT_RUN))
        self.output = ""

    def run(self) -> None:
        deadline = time.monotonic() + self.trial.seconds
        while names := [name for name in self.names if self.results[name].state == NOT_RUN]:
            if time.monotonic() >= deadline or self.trial.host.runner.is_out_of_time():
                return
            command = [self.program, "--gtest_fail_fast", "--gtest_filter=" + ":".join(names)]
            ended = self.trial.run(self.side, command, str(self.number), deadline - time.monotonic(),
                                   silence=min(LONGEST_TEST, self.trial.seconds / 3))
            self.output += ended.output
            found = results_in(ended)
            self.results.update(found)
            if any(result.state in (FAILED, HUNG) for result in found.values()):
                continue
            state = HUNG if ended.status is None else FAILED
            if not found:
                self.results.update(dict.fromkeys(names, Result(state, ended.output)))
            elif ended.status != 0 or (self.side == FORWARDED and not route_of(ended)):
                self.results[f"(the process of shard {self.number})"] = Result(state, ended.output[-1000:])


def counts(results: dict[str, Result]) -> str:
    found = Counter(result.state for result in results.values())
    return ", ".join(f"{found[state]} {state}" for state in (PASSED, SKIPPED, FAILED, HUNG, NOT_RUN) if found[state])


def compare(bare: dict[str, Result], forwarded: dict[str, Result]) -> Outcome:
    """A test with no bare result must simply pass, unless the bare driver passes nothing at all."""
    works = any(result.state == PASSED for result in bare.values())
    absent = Result("—")
    pairs = {name: (bare.get(name, absent), forwarded.get(name, absent)) for name in sorted({*bare, *forwarded})}
    worse = [name for name, (a, b) in pairs.items()
             if b.state != PASSED and (a.state == PASSED or (works and a is absent and b.state != SKIPPED))]
    others = [name for name, pair in pairs.items()
              if name not in worse and {result.state for result in pair} & {FAILED, HUNG, NOT_RUN}]
    listed = worse + others
    details = []
    if listed:
        rows = ([f"**{name}**" if name in worse else name, *(side.state for side in pairs[name])] for name in listed)
        details.append(markdown.table(["Test", "Bare", "Forwarded"], rows))
    for name in listed[:MOST_QUOTED]:
        for side, result in zip((BARE, FORWARDED), pairs[name]):
            if result.state in (FAILED, HUNG):
                details += markdown.block(f"{name}, {side}", result.output.splitlines()[:12])
    hangs = any(NOT_RUN in (a.state, b.state) or (b.state == HUNG and name in worse) for name, (a, b) in pairs.items())
    return Outcome(judge(hangs, bool(worse), bool(others)), counts(bare), counts(forwarded), details)


@dataclass(frozen=True)
class Suite:
    file: str
    rehearsed: str = ""  # A filter that narrows a rehearsal

    def __call__(self, trial: Trial) -> Outcome:
        program = trial.host.program(self.file)
        subset = [f"--gtest_filter={self.rehearsed}"] if self.rehearsed and trial.host.is_rehearsal else []
        listing = trial.run(BARE, [program, "--gtest_list_tests", *subset], "list")
        names = names_in(listing.output)
        if listing.status != 0 or not names:
            return Outcome(Verdict.NOT_RUN, "lists no tests", "", markdown.last_lines("The log", listing.output))
        # A GPU in an exclusive mode takes one process at a time.
        width = 1 if trial.host.is_exclusive else min(MOST_SHARDS, max(1, len(os.sched_getaffinity(0)) // 2))
        # The others show what only the shared route does.
        as_bare = [name for name in names if "Forwarded" not in name]
        sides = {BARE: as_bare, FORWARDED: names if "shared" in trial.flags else as_bare}
        shards = [Shard(trial, program, side, number + 1, tests[number::width])
                  for side, tests in sides.items() for number in range(width)]
        with ThreadPoolExecutor(1 if trial.host.is_exclusive else len(shards)) as pool:
            list(pool.map(Shard.run, shards))
        outcome = compare(*({name: result for shard in shards if shard.side == side
                             for name, result in shard.results.items()} for side in sides))
        outcome.details += markdown.calrun_lines("".join(shard.output for shard in shards))
        return outcome
