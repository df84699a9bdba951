"""One step's means of running a command on either side."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Sequence

from .host import Host
from .processes import Ended

BARE = "bare"
FORWARDED = "forwarded"


@dataclass(frozen=True)
class Trial:
    host: Host
    name: str
    seconds: float  # For each side
    variables: dict[str, str]
    flags: tuple[str, ...]  # For calrun

    def run(self, side: str, command: Sequence[str], part: str = "", seconds: float | None = None,
            silence: float = math.inf, **variables: str) -> Ended:
        """Commands that run at once need different `part`s, which name their logs."""
        environment = {**self.host.environment, **self.variables}
        if side == FORWARDED:
            command = [str(self.host.root / "bin/calrun"), *self.flags, *command]
            environment.update(CAL_MAX_VERBOSITY="info", CALRUN=command[0])
        log = self.host.logs / ".".join(filter(None, [self.name, side, part, "log"]))
        limit = self.seconds if seconds is None else seconds
        return self.host.runner.run(command, {**environment, **variables}, log, limit, silence)


def route_of(forwarded: Ended) -> str | None:
    """Nothing for a program that got past calrun, which would pass without being served."""
    found = re.search(r"calrun: \w+: [\w ]+ (?:is|goes) (shared|direct)\b", forwarded.output)
    return found[1] if found else None
