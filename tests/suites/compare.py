"""Runs third-party OpenCL suites bare and through calrun, and lists every test whose outcome differs."""

import argparse
import ast
import gzip
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# By the name of the test, or of a part of it.
Outcomes = dict[str, str]


@dataclass(frozen=True)
class Test:
    suite: str
    name: str
    command: list[str]
    read: Callable[[str, int], Outcomes]
    """From the output and the exit status."""
    directory: Path | None = None


def read_piglit(output: str, _status: int) -> Outcomes:
    outcomes: Outcomes = {}
    for line in re.findall(r"^PIGLIT: (\{.*\})$", output, re.MULTILINE):
        report = json.loads(line, strict=False)
        outcomes |= report.get("subtest", {}) | ({"": report["result"]} if "result" in report else {})
    return outcomes


def piglit_tests() -> Iterator[Test]:
    lists = list(Path("/usr/lib").glob("*/piglit/tests/cl.xml.gz"))
    if not lists:
        sys.exit("piglit is not installed")
    root = lists[0].parents[1]
    for test in ElementTree.fromstring(gzip.decompress(lists[0].read_bytes())):
        options = {option.attrib["name"]: ast.literal_eval(option.attrib["value"]) for option in test.iter("option")}
        program, *arguments = options.get("command") or ["cl-program-tester", options["filename"]]
        yield Test("piglit", test.attrib["name"], [str(root / "bin" / program), *arguments], read_piglit, root)


def read_cts(output: str, status: int) -> Outcomes:
    if status != 0:
        return {"": "fail"}
    return {"": "skip" if re.search("test not supported|Skipping", output) else "pass"}


def cts_tests(build: Path) -> Iterator[Test]:
    programs = [path for path in sorted(build.resolve().rglob("test_*")) if path.is_file() and not path.suffix]
    if not programs:
        sys.exit(f"{build} holds no programs of the OpenCL CTS")
    for program in programs:
        usage = subprocess.run([program, "-h"], capture_output=True, text=True, check=False).stdout
        suite = f"CTS {program.name.removeprefix('test_')}"
        # Both kinds of usage text end with the tests' names, one on each indented line.
        listing = re.search(r"(\n\t\w+)+\s*\Z", usage)
        if listing is None:
            sys.exit(f"{program} does not list its tests")
        for name in listing[0].split():
            yield Test(suite, name, [str(program), name], read_cts, program.parent)


def read_pytest(output: str, status: int) -> Outcomes:
    words = {"PASSED": "pass", "XPASS": "pass", "SKIPPED": "skip"}
    results = re.findall(r"^\S+::(.*) (PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b", output, re.MULTILINE)
    # The parameters' names hold addresses.
    outcomes = {re.sub("0x[0-9a-f]+", "", name): words.get(word, "fail") for name, word in results}
    return outcomes | {"": "pass" if status == 0 else "fail"}


def pyopencl_tests(directory: Path) -> Iterator[Test]:
    files = sorted(directory.resolve().glob("test_*.py"))
    if not files:
        sys.exit(f"{directory} holds none of PyOpenCL's tests")
    for file in files:
        command = ["/usr/bin/python3", "-B", "-m", "pytest", "-v", "-p", "no:cacheprovider", "--tb=no", file.name]
        yield Test("PyOpenCL", file.stem, command, read_pytest, file.parent)


def read_clblast(output: str, status: int) -> Outcomes:
    counts = re.findall(r"(\d+) test\(s\) (\w+)", output)
    return {"": "pass" if status == 0 else "fail", "counts": " ".join(number for number, _ in counts)}


def clblast_tests() -> Iterator[Test]:
    first = shutil.which("clblast_test_xaxpy")
    if first is None:
        sys.exit("clblast-tests is not installed")
    for program in sorted(Path(first).parent.glob("clblast_test_x*")):
        yield Test("CLBlast", program.name.removeprefix("clblast_test_"), [str(program)], read_clblast)


def run(test: Test, prefix: list[str], timeout: float) -> Outcomes:
    # A file, because a pipe would keep us waiting for whatever a hung test leaves behind.
    with tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run([*prefix, *test.command], cwd=test.directory, stdin=subprocess.DEVNULL,
                                    stdout=output, stderr=subprocess.DEVNULL, timeout=timeout, check=False).returncode
        except subprocess.TimeoutExpired:
            return {"": "timeout"}
        output.seek(0)
        outcomes = test.read(output.read().decode(errors="replace"), status)
    return {"": "crash"} | outcomes if status >= 0 else outcomes | {"": "crash"}


def compare(tests: list[Test], calrun: str, timeout: float, jobs: int) -> int:
    """Prints the differences and the counts. Returns how many outcomes got worse."""
    counts: dict[str, list[int]] = {}
    worse = 0
    with ThreadPoolExecutor(jobs) as pool:
        pairs = pool.map(lambda test: (run(test, [], timeout), run(test, [calrun], timeout)), tests)
        for test, (bare, forwarded) in zip(tests, pairs):
            differing = sorted(part for part in bare | forwarded if bare.get(part) != forwarded.get(part))
            for part in differing:
                outcomes = f"bare {bare.get(part, 'absent')}, forwarded {forwarded.get(part, 'absent')}"
                print(f"{test.suite}: {test.name} {part}: {outcomes}", flush=True)
                worse += bare.get(part) == "pass" or part == "counts"
            row = [1, bare[""] == "pass", forwarded[""] == "pass", bool(differing)]
            counts[test.suite] = [sum(pair) for pair in zip(counts.get(test.suite, [0] * len(row)), row)]
    print("\n| Suite | Tests | Pass bare | Pass forwarded | Differ |\n|---|---|---|---|---|")
    for suite, numbers in counts.items():
        print(f"| {suite} | {' | '.join(map(str, numbers))} |")
    return worse


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/suites", description=__doc__)
    parser.add_argument("--piglit", action="store_true", help="from the piglit package")
    parser.add_argument("--clblast", action="store_true", help="from the clblast-tests package")
    parser.add_argument("--cts", type=Path, metavar="DIR", help="a build of Khronos's OpenCL-CTS")
    parser.add_argument("--pyopencl", type=Path, metavar="DIR", help="the test directory of PyOpenCL's source")
    parser.add_argument("--only", default="", metavar="REGEX", help="matched against 'SUITE: TEST'")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="for each run of a test")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--calrun", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    tests = [
        *(piglit_tests() if options.piglit else []),
        *(clblast_tests() if options.clblast else []),
        *(cts_tests(options.cts) if options.cts else []),
        *(pyopencl_tests(options.pyopencl) if options.pyopencl else []),
    ]
    tests = [test for test in tests if re.search(options.only, f"{test.suite}: {test.name}")]
    if not tests:
        parser.error("no test is chosen: name a suite, and check --only")
    return 1 if compare(tests, options.calrun, options.timeout, options.jobs) else 0


if __name__ == "__main__":
    sys.exit(main())
