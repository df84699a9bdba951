"""The third-party OpenCL suites: how each one's tests are listed and run, and how their outcomes are read."""

import ast
import gzip
import json
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator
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
    is_batch: bool = False
    """Its parts are the tests that count."""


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


def read_gtest(output: str, status: int) -> Outcomes:
    return {"": "fail" if status != 0 else "skip" if "[  SKIPPED ]" in output else "pass"}


def own_tests(program: Path) -> Iterator[Test]:
    """Each in a process of its own, because a bare driver may crash or hang."""
    listing = subprocess.check_output([program, "--gtest_list_tests", "--gtest_filter=-*Forwarded*"], text=True)
    for suite, names in re.findall(r"^(\S+\.).*\n((?:  .*\n)+)", listing, re.MULTILINE):
        for name in (suite + line.split()[0] for line in names.splitlines()):
            yield Test("calrun", name, [str(program), f"--gtest_filter={name}"], read_gtest)


def read_cts(output: str, status: int) -> Outcomes:
    if status != 0:
        return {"": "fail"}
    return {"": "skip" if re.search("test not (supported|executed)|Skipping", output) else "pass"}


def cts_tests(build: Path) -> Iterator[Test]:
    programs = [path for path in sorted(build.resolve().rglob("test_*")) if path.is_file() and not path.suffix]
    if not programs:
        sys.exit(f"{build} holds no programs of the OpenCL CTS")
    for program in programs:
        usage = subprocess.run([program, "-h"], capture_output=True, text=True, check=False).stdout
        suite = f"CTS {program.name.removeprefix('test_')}"
        # Every kind of usage text has the tests' names in a block, one on each indented line.
        listings = re.findall(r"(?:^\t\w+\n)+", usage, re.MULTILINE)
        if not listings:
            sys.exit(f"{program} does not list its tests")
        # Every format would take hours.
        order = ["CL_RGBA"] if "order" in usage.lower() else []
        sample = [*order, "CL_UNORM_INT8"] if "images" in program.parts else []
        for name in max(listings, key=len).split():
            yield Test(suite, name, [str(program), name, *sample], read_cts, program.parent)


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
        yield Test("PyOpenCL", file.stem, command, read_pytest, file.parent, is_batch=True)


def read_clblast(output: str, status: int) -> Outcomes:
    counts = re.findall(r"(\d+) test\(s\) (\w+)", output)
    return {"": "pass" if status == 0 else "fail", "output": " ".join(number for number, _ in counts)}


def clblast_tests() -> Iterator[Test]:
    first = shutil.which("clblast_test_xaxpy")
    if first is None:
        sys.exit("clblast-tests is not installed")
    for program in sorted(Path(first).parent.glob("clblast_test_x*")):
        yield Test("CLBlast", program.name.removeprefix("clblast_test_"), [str(program)], read_clblast)


def read_pocl(output: str, status: int) -> Outcomes:
    # Several are judged by what their kernels and callbacks print.
    printed = "|".join(re.findall(r"^(?:[ABC]|Hello|World|function \d|\w+ include|.*callback.*)$", output,
                                  re.MULTILINE))
    return {"": {0: "pass", 77: "skip"}.get(status, "fail"), "output": printed}


def pocl_tests(scratch: Path) -> Iterator[Test]:
    """The package has their source, and PoCL's own source has the library that they need."""
    root, archive = Path("/usr/share/pocl-tests"), Path("/usr/src/pocl.tar.xz")
    if not root.exists() or not archive.exists():
        sys.exit("pocl-tests and pocl-source are not both installed")
    with tarfile.open(archive) as source:
        source.extractall(scratch, [file for file in source if re.match("pocl/(poclu|include)/", file.name)])
    pocl = scratch / "pocl"
    runtime = shutil.copytree(root / "tests/runtime", pocl / "tests/runtime")
    (pocl / "config.h").write_text(f'#define SRCDIR "{pocl}"\n#define BUILDDIR SRCDIR\n')
    (pocl / "pocl_opencl.h").write_text("#include <CL/opencl.h>\n#include <poclu.h>\n")
    compiler = ["cc", "-w", "-DCL_TARGET_OPENCL_VERSION=300", f"-I{pocl}", f"-I{pocl}/poclu", f"-I{pocl}/include",
                "-include", "CL/opencl.h"]
    subprocess.run([*compiler, "-c", *pocl.glob("poclu/*.c")], cwd=pocl, check=True)
    # The two that are left out test PoCL's own build tree and version.
    for file in sorted(set(runtime.glob("test_*.c")) - {runtime / "test_dlopen.c", runtime / "test_version.c"}):
        program = file.with_suffix("")
        subprocess.run([*compiler, file, *pocl.glob("*.o"), "-lOpenCL", "-lm", "-o", program], check=True)
        yield Test("PoCL", file.stem.removeprefix("test_"), [str(program)], read_pocl, runtime)
