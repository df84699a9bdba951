"""Writes the test driver's entry points and the table getters that the loader looks for.

Usage: entry_points.py OUTPUT HEADER_DIRECTORY SOURCE...

A source implements a call by defining a function of that name, at the start of a line, in calrun::ze_test. Its entry
point first makes the checks that the header lists under the call's error codes. Every other call is refused.
"""

import re
import sys
from pathlib import Path

OLDEST = 4
# The headers do not say which minor version added a slot. These are the calls of newer.cpp.
ADDED_IN = {"zeCommandListHostSynchronize": 6, "zeMemPutIpcHandle": 6, "zeEventQueryKernelTimestampsExt": 6,
            "zeDeviceGetRootDevice": 7, "zeInitDrivers": 10}
GETTERS_ADDED_IN = 9
# Extensions, or later versions, allow what these checks forbid.
WAIVED = {"zeMemAllocHost": "flags", "zeModuleCreate": "pInputModule|inputSize",
          "zeKernelGetSourceAttributes": "pString", "zeVirtualMemReserve": "pStart"}
DECLARATION = re.compile(r"@returns\n((?:///.*\n)*)ZE_APIEXPORT ze_result_t ZE_APICALL\n(\w+)\(([^;]*)\);")


def checks(name: str, returns: str) -> str:
    lines = []
    for code, conditions in re.findall(r"- ::(ZE_RESULT_\w+)\n((?:/// +\+.*\n)*)", returns):
        for condition in re.findall(r"\+ `(.*)`\n", conditions):
            if name not in WAIVED or not re.search(WAIVED[name], condition):
                lines.append(f"  if ({condition}) return {code};\n")
    return "".join(lines)


def entry_point(name: str, returns: str, parameters: str, result: str) -> str:
    call = "driver::{}({})".format(name, ", ".join(re.findall(r"(\w+)\s*(?:,|$)", parameters)))
    body = f"return {call};" if result == "ze_result_t" else f"{call}; return ZE_RESULT_SUCCESS;"
    return f"""namespace calrun::ze_test {{ {result} {name}({parameters}); }}
static ze_result_t enter_{name}({parameters}) {{
  static const bool is_idle = calrun::test::is_listed("CAL_TEST_ZE_IDLE", "{name}");
  if (is_idle) return ZE_RESULT_SUCCESS;
{checks(name, returns)}  try {{ const driver::Call call("{name}"); {body} }}
  catch (...) {{ return driver::current_failure(); }}
}}"""


def main(output: str, directory: str, *sources: str) -> None:
    def read(kind: str) -> str:
        text = "".join(Path(directory, f"{api}_{kind}.h").read_text() for api in ("ze", "zes", "zet"))
        return re.sub(r"///<.*", "", text)

    api, tables = read("api"), read("ddi")
    current = int(re.findall(r"ZE_API_VERSION_CURRENT = ZE_MAKE_VERSION\( 1, (\d+)", api)[0])
    results, since = {}, {}
    for source in sources:
        newer = source == "newer.cpp"
        for result, name in re.findall(r"^(void|ze_result_t) (zes?[A-Z]\w+)\(", Path(source).read_text(), re.MULTILINE):
            results[name] = result
            since[name] = ADDED_IN.get(name, GETTERS_ADDED_IN) if newer else OLDEST

    declared = {name: (returns, " ".join(rest.split())) for returns, name, rest in DECLARATION.findall(api)}
    lines = [f"#include <level_zero/{prefix}_ddi.h>" for prefix in ("ze", "zes", "zet")]
    lines += ['#include "tests/level_zero/driver/calls.h"', '#include "tests/support/listed.h"',
              "namespace driver = calrun::ze_test;"]
    lines += [entry_point(name, *declared[name], result) for name, result in results.items()]
    for getter, table in re.findall(r"^(\w+ProcAddrTable)\(\s*ze_api_version_t version,\s*(\w+)\*", tables, re.M):
        lines.append(f"ze_result_t {getter}(ze_api_version_t version, {table}* table) {{")
        lines.append("  if (!table) return ZE_RESULT_ERROR_INVALID_NULL_POINTER;")
        lines.append(f"  if (ZE_MAJOR_VERSION(version) != 1 || ZE_MINOR_VERSION(version) < {OLDEST}) "
                     "return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;")
        lines.append("  driver::loader_version = version;")
        slots = re.findall(rf"struct _{table}\s*{{(.*?)}}", tables, re.DOTALL)[0]
        for prefix, call, slot in re.findall(r"(\w+)_pfn(\w+)_t\s+(\w+);", slots):
            name = prefix + call
            action = f"table->{slot} = enter_{name}" if name in results else f"driver::refuse(table->{slot})"
            lines.append(f"  if (ZE_MINOR_VERSION(version) >= {since.get(name, current)}) {action};")
        lines.append("  return ZE_RESULT_SUCCESS;\n}")
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
