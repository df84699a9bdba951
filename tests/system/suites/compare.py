"""Runs third-party OpenCL suites bare and through calrun, and lists every test whose outcome differs."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import catalogue
from catalogue import Outcomes, Test

COLUMNS = ("Tests", "Pass bare", "Pass forwarded", "Differ")


@dataclass(frozen=True)
class Runner:
    calrun: str
    timeout: float
    bare_timeout: float
    records: Path

    def record(self, test: Test, way: str) -> Path:
        return self.records / re.sub(r"[^\w@+=-]", "_", f"{test.suite}-{test.name}-{way}")

    def run(self, test: Test, way: str, prefix: list[str]) -> Outcomes:
        # A file, because a pipe would keep us waiting for whatever a hung test leaves behind.
        log = self.record(test, way).with_suffix(".log")
        timeout = self.timeout if prefix else self.bare_timeout
        with log.open("wb") as output, log.with_suffix(".errors").open("wb") as errors:
            try:
                status = subprocess.run([*prefix, *test.command], cwd=test.directory, stdin=subprocess.DEVNULL,
                                        stdout=output, stderr=errors, timeout=timeout, check=False).returncode
                ending = "crash" if status < 0 else None
            except subprocess.TimeoutExpired:
                status, ending = 1, "timeout"
        return {"": "crash"} | test.read(log.read_text(errors="replace"), status) | ({"": ending} if ending else {})

    def run_both(self, test: Test) -> tuple[Outcomes, Outcomes]:
        kept = self.record(test, "bare").with_suffix(".json")
        if not kept.exists():
            kept.write_text(json.dumps(self.run(test, "bare", [])))
        bare = json.loads(kept.read_text())
        if bare[""] == "timeout" and self.bare_timeout < self.timeout:
            return bare, bare
        return bare, self.run(test, "forwarded", [self.calrun])


def compare(tests: list[Test], runner: Runner, jobs: int) -> int:
    """Prints the differences and the counts. Returns how many outcomes got worse."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    worse = 0
    with ThreadPoolExecutor(jobs) as pool:
        for test, (bare, forwarded) in zip(tests, pool.map(runner.run_both, tests)):
            differing = sorted(part for part in bare | forwarded if bare.get(part) != forwarded.get(part))
            for part in differing:
                outcomes = f"bare {bare.get(part, 'absent')}, forwarded {forwarded.get(part, 'absent')}"
                print(f"{test.suite}: {test.name} {part}: {outcomes}", flush=True)
                worse += bare.get(part) == "pass" or (part == "output" and bare[""] == "pass")
            for part in (bare | forwarded).keys() - {""} if test.is_batch else [""]:
                differs = part in differing if test.is_batch else bool(differing)
                row = (True, bare.get(part) == "pass", forwarded.get(part) == "pass", differs)
                counts[test.suite].update(column for column, counted in zip(COLUMNS, row) if counted)
    print(f"\n| Suite | {' | '.join(COLUMNS)} |\n|---|---|---|---|---|")
    for suite, numbers in counts.items():
        print(f"| {suite} | {' | '.join(str(numbers[column]) for column in COLUMNS)} |")
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/suites", description=__doc__)
    parser.add_argument("--own", type=Path, metavar="FILE", help="our own API tests: build/tests/api-tests")
    parser.add_argument("--piglit", action="store_true", help="from the piglit package")
    parser.add_argument("--pocl", action="store_true", help="the runtime tests of the pocl-tests package")
    parser.add_argument("--clblast", action="store_true", help="from the clblast-tests package")
    parser.add_argument("--cts", type=Path, metavar="DIR", help="a build of Khronos's OpenCL-CTS")
    parser.add_argument("--pyopencl", type=Path, metavar="DIR", help="the test directory of PyOpenCL's source")
    parser.add_argument("--only", default="", metavar="REGEX", help="matched against 'SUITE: TEST'")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="for each run of a test")
    parser.add_argument("--bare-timeout", type=float, metavar="SECONDS",
                        help="for a driver that often hangs. A test that outlasts it is not run forwarded")
    parser.add_argument("--records", type=Path, metavar="DIR",
                        help="keep each test's output here, and reuse the bare outcomes that are there already")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--calrun", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        tests = [
            *(catalogue.own_tests(options.own) if options.own else []),
            *(catalogue.piglit_tests() if options.piglit else []),
            *(catalogue.pocl_tests(scratch) if options.pocl else []),
            *(catalogue.clblast_tests() if options.clblast else []),
            *(catalogue.cts_tests(options.cts) if options.cts else []),
            *(catalogue.pyopencl_tests(options.pyopencl) if options.pyopencl else []),
        ]
        tests = [test for test in tests if re.search(options.only, f"{test.suite}: {test.name}")]
        if not tests:
            parser.error("no test is chosen: name a suite, and check --only")
        records = options.records or scratch
        records.mkdir(parents=True, exist_ok=True)
        runner = Runner(options.calrun, options.timeout, options.bare_timeout or options.timeout, records)
        return 1 if compare(tests, runner, options.jobs) else 0


if __name__ == "__main__":
    sys.exit(main())
