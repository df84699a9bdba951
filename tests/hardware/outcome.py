"""What a step comes to."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum


class Verdict(Enum):
    PASSES = "passes"
    FAILS_BARE = "fails bare"
    SKIPPED = "skipped"
    REFUSED = "refused in one line"
    AS_EXPECTED = "cannot run on the test driver, and ends as expected"
    # These fail the run.
    DIFFERS = "**differs**"
    HANGS = "**timed out**"
    UNEXPECTED = "**does not end as expected**"
    NOT_RUN = "**not run**"

    @property
    def is_failure(self) -> bool:
        return self in (Verdict.DIFFERS, Verdict.HANGS, Verdict.UNEXPECTED, Verdict.NOT_RUN)


@dataclass
class Outcome:
    verdict: Verdict
    bare: str = ""
    forwarded: str = ""
    details: list[str] = field(default_factory=list)  # Blocks of Markdown


class Skip(Exception):
    """The host lacks what a step needs."""


def judge(hangs: bool, differs: bool, fails_bare: bool) -> Verdict:
    if hangs:
        return Verdict.HANGS
    if differs:
        return Verdict.DIFFERS
    return Verdict.FAILS_BARE if fails_bare else Verdict.PASSES
