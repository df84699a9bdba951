"""The machine that the bundle runs on, and the environment that programs get there."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from .processes import Runner

JOBS = Path(__file__).with_name("jobs")


class Host:
    def __init__(self, root: Path, logs: Path, runner: Runner) -> None:
        self.root = root
        self.logs = logs
        self.runner = runner
        self.environment = {name: value for name, value in os.environ.items() if not re.match("CAL_(?!TEST_)", name)}
        self.environment["PYTHONUNBUFFERED"] = "1"
        drivers = root / "tests/drivers"
        self.is_rehearsal = drivers.is_dir()
        if self.is_rehearsal:
            self._search_first(drivers / "bare")
            self.environment["CAL_CUDA_DRIVER"] = str(drivers / "libcuda_test.so")
        self.spares = self._use_spares()
        self.facts = self._describe()
        self.is_exclusive = self.facts["Compute mode"].startswith("exclusive")

    def program(self, name: str) -> str:
        return str(self.root / "tests" / name)

    def _ask(self, *command: str) -> str:
        return self.runner.run(command, self.environment, self.logs / "host.log", 15).output

    def _search_first(self, directory: Path) -> None:
        rest = self.environment.get("LD_LIBRARY_PATH")
        self.environment["LD_LIBRARY_PATH"] = f"{directory}:{rest}" if rest else str(directory)

    def _use_spares(self) -> list[str]:
        """The host's libraries come first where they serve, as its drivers may need newer ones than the bundle's."""
        programs = [path for path in self.root.glob("tests/*") if path.is_file() and not path.suffix]
        files = [*programs, *self.root.glob("lib/calrun/*.so"), *self.root.glob("tests/drivers/*.so")]
        complaints = [line for line in self._ask("ldd", *map(str, files)).splitlines() if "not found" in line]
        needed = [spare for spare in self.root.glob("spare/*") if any(spare.name in line for line in complaints)]
        for spare in needed:
            self._search_first(spare)
        return sorted(spare.name for spare in needed)

    def _describe(self) -> dict[str, str]:
        facts = dict.fromkeys(["GPU", "Driver", "Compute mode"], "unknown: see logs/host.log")
        described = self._ask(sys.executable, str(JOBS / "describe.py"))
        facts.update(re.findall(f"^({'|'.join(facts)}): (.*)", described, re.MULTILINE))
        if self.is_rehearsal:
            facts["Driver"] += "; **the test driver, on the CPU: this rehearsal says nothing about a GPU**"
        elif release := re.search(r"Driver Version: (\S+)", self._ask("nvidia-smi")):
            facts["Driver"] += f", release {release[1]}"
        facts["Host"] = (f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}, "
                         f"{os.confstr('CS_GNU_LIBC_VERSION')}, Python {sys.version.split()[0]}")
        facts["calrun"] = self._ask(str(self.root / "bin/calrun"), "--version").strip()
        facts["Libraries from the bundle"] = ", ".join(self.spares) or "none needed"
        return facts
