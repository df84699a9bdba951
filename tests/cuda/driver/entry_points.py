"""Writes the test driver's exported functions, its cuGetProcAddress table and its error names.

Usage: entry_points.py OUTPUT PREPROCESSED_HEADER SOURCE...

A source implements a call by defining a function of that name, at the start of a line, in calrun::test_driver.
A first variant that has none runs its _v2, if their parameters are the same.
Every other call in the header is exported too, and gives CUDA_ERROR_NOT_SUPPORTED.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

BEFORE_INIT = re.compile(r"cu(Init|DriverGetVersion|GetError|GetProcAddress|GetExportTable|Logs)")
VARIANT = re.compile(r"(?P<legacy>(?P<base>\w+?)(_v(?P<number>\d+))?)(?P<per_thread>_ptds|_ptsz)?")


def split(name: str) -> re.Match[str]:
    parts = VARIANT.fullmatch(name)
    assert parts
    return parts


def first_versions(header: str, names: list[str]) -> dict[str, int]:
    """A call's variants, in order, pair with its PFN typedefs, in order."""
    versions = defaultdict(list)
    for base, version, suffix in re.findall(r"PFN_(cu\w+?)_v(\d+)(_ptds|_ptsz)?\)", header):
        versions[base, bool(suffix)].append(int(version))
    result = {}
    for parts in sorted(map(split, names), key=lambda parts: int(parts["number"] or 1)):
        remaining = versions[parts["base"], bool(parts["per_thread"])]
        result[parts.string] = min(remaining)
        remaining.remove(min(remaining))
    return result


def implementations(declared: dict[str, str], defined: Container[str]) -> dict[str, str]:
    """The function that each call runs."""
    def types(name: str) -> str:
        return re.sub(r"\w+\s*(,|$)|\s", r"\1", declared[name])

    result = {}
    for parts in map(split, declared):
        successor = f"{parts['legacy']}_v2"
        if parts["legacy"] in defined:
            result[parts.string] = parts["legacy"]
        elif successor in defined and types(successor) == types(parts.string):
            result[parts.string] = successor
    return result


def call_site(name: str) -> str:
    parts = split(name)
    flags = int(bool(parts["per_thread"])), int(not BEFORE_INIT.match(name))
    return f'{{"{name}", "{parts["base"]}", {flags[0]}, {flags[1]}}}'


def refusal(name: str) -> str:
    """It reads no arguments, so it needs none of their types, some of which belong to GL, EGL and VDPAU."""
    return f"""__attribute__((visibility("default"))) CUresult refused_{name}() asm("{name}");
CUresult refused_{name}() {{ return driver::refuse_call({call_site(name)}); }}"""


def entry_point(name: str, parameters: str, function: str, result: str) -> str:
    parts = split(name)
    arguments = "" if parameters == "void" else ", ".join(re.findall(r"(\w+)\s*(?:,|$)", parameters))
    call = f"driver::{function}({arguments})"
    body = f"return {call};" if result == "CUresult" else f"{call}; return CUDA_SUCCESS;"
    return f"""namespace calrun::test_driver {{ {result} {function}({parameters}); }}
__attribute__((visibility("default"))) CUresult {name}({parameters}) {{
  const driver::CallSite site{call_site(name)};
  static const bool is_idle = calrun::test::is_listed("CAL_TEST_CUDA_IDLE", "{parts['base']}");
  if (is_idle) return CUDA_SUCCESS;
  try {{ const driver::Call call(site); {body} }} catch (...) {{ return driver::report_failure(site); }}
}}"""


def main(output: str, header_path: str, *sources: str) -> None:
    header = " ".join(Path(header_path).read_text().split())
    declared = dict(re.findall(r"CUresult (cu\w+) ?\( ?(.*?) ?\);", header))
    code = "".join(Path(source).read_text() for source in sources)
    results = {name: result for result, name in re.findall(r"^(void|CUresult) (cu[A-Z]\w+)\(", code, re.MULTILINE)}
    if unknown := results.keys() - declared.keys():
        sys.exit(f"not in cuda.h: {' '.join(sorted(unknown))}")
    implemented = implementations(declared, results)
    versions = first_versions(header, list(declared))

    lines = ['#include "tests/cuda/driver/calls.h"', '#include "tests/support/listed.h"',
             "namespace driver = calrun::test_driver;"]
    lines += [entry_point(name, declared[name], function, results[function]) for name, function in implemented.items()]
    lines += [refusal(name) for name in declared if name not in implemented]
    lines.append("std::span<const driver::Symbol> driver::symbols() { static const Symbol all[] = {")
    for parts in map(split, declared):
        function = parts.string if parts.string in implemented else f"refused_{parts.string}"
        lines.append(f'{{"{parts["base"]}", {versions[parts.string]}, {int(bool(parts["per_thread"]))}, '
                     f"reinterpret_cast<void*>(&::{function})}},")
    lines.append("}; return all; }")
    lines.append("const char* driver::error_name(int code) { switch (code) {")
    lines += [f'case {name}: return "{name}";' for name in re.findall(r"(CUDA_SUCCESS|CUDA_ERROR_\w+) =", header)]
    lines.append("} return nullptr; }")
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
