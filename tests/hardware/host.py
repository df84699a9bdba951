"""The machine that the bundle runs on, and the environment that programs get there."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from .processes import Runner

JOBS = Path(__file__).with_name("jobs")
CUDA, LEVEL_ZERO = "CUDA", "Level Zero"
UNKNOWN = "unknown: see logs/host.log"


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
            for name in ("ZE_ENABLE_ALT_DRIVERS", "CAL_L0_DRIVER"):
                self.environment[name] = str(drivers / "libze_test.so")
        self.spares = self._use_spares()
        # Why an API cannot be used here. A probe that crashes or hangs gives no reason, so its API's steps still run.
        self.absent: dict[str, str] = {}
        self.facts = self._describe()
        self.is_exclusive = self.facts.get("Compute mode", "").startswith("exclusive")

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
        files = [*programs, self.root / "lib/calrun/libcalrun_shim.so", *self.root.glob("tests/drivers/*.so")]
        complaints = [line for line in self._ask("ldd", *map(str, files)).splitlines() if "not found" in line]
        needed = [spare for spare in self.root.glob("spare/*") if any(spare.name in line for line in complaints)]
        for spare in needed:
            self._search_first(spare)
        return sorted(spare.name for spare in needed)

    def _lack(self, api: str, reason: str) -> dict[str, str]:
        self.absent[api] = reason
        return {api: reason}

    def _describe_cuda(self) -> dict[str, str]:
        described = self._ask(sys.executable, str(JOBS / "describe.py"))
        if reason := re.search("^Absent: (.*)", described, re.MULTILINE):
            return self._lack(CUDA, reason[1])
        facts = dict.fromkeys(["GPU", "Driver", "Compute mode"], UNKNOWN)
        facts.update(re.findall(f"^({'|'.join(facts)}): (.*)", described, re.MULTILINE))
        if not self.is_rehearsal and (release := re.search(r"Driver Version: (\S+)", self._ask("nvidia-smi"))):
            facts["Driver"] += f", release {release[1]}"
        return facts

    def _describe_level_zero(self) -> dict[str, str]:
        probe = self.program("ze-describe")
        if not os.path.exists(probe):
            return self._lack(LEVEL_ZERO, "Level Zero was left out of this build")
        described = self._ask(probe)
        if re.search(r"libze_loader\S*: cannot open", described):
            return self._lack(LEVEL_ZERO, "no Level Zero loader was found")
        if failure := re.search("^zeInit: (?!ZE_RESULT_SUCCESS)(.*)", described, re.MULTILINE):
            return self._lack(LEVEL_ZERO, f"no Level Zero device was found (zeInit gives {failure[1]})")
        counts = re.findall(r"^driver (?:\d+ device )?count: (\d+)", described, re.MULTILINE)
        if counts and counts[1:] == ["0"] * int(counts[0]):
            return self._lack(LEVEL_ZERO, "no Level Zero device was found")
        name = re.search(r'^device 0 properties: .* name="(.*?)"', described, re.MULTILINE)
        return {LEVEL_ZERO: name[1] if name else UNKNOWN}

    def _describe(self) -> dict[str, str]:
        facts = {**self._describe_cuda(), **self._describe_level_zero()}
        if self.is_rehearsal:
            facts["Rehearsal"] = "**the test drivers, on the CPU: this says nothing about a GPU**"
        facts["Host"] = (f"{len(os.sched_getaffinity(0))} cores, Linux {os.uname().release}, "
                         f"{os.confstr('CS_GNU_LIBC_VERSION')}, Python {sys.version.split()[0]}")
        facts["calrun"] = self._ask(str(self.root / "bin/calrun"), "--version").strip()
        facts["Libraries from the bundle"] = ", ".join(self.spares) or "none needed"
        return facts
