"""Measures one part of the benchmark. It runs under a column's command, so its first client warms that service.

It prints a JSON object of microseconds and kilobytes. NAME is a median, and beside it may be NAME.p99 and NAME.cpu.
"""

# The hardware check runs this file on Python 3.8, as a script.
from __future__ import annotations

import argparse
import ctypes
import hashlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Dict, Iterable, Sequence

Figures = Dict[str, float]

MARK = "CALRUN_BENCH_COLUMN"
RANK_COUNTS = (1, 4, 16)
CLIENT_COUNTS = (1, 4, 16, 32, 64, 128)
WINDOWS = 5


def marked_processes(mark: str, variable: str = MARK) -> list[Path]:
    """All that a column started. Services inherit the mark, whoever's they are."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if int(process.name) != os.getpid() and f"{variable}={mark}".encode() in (process / "environ").read_bytes():
                found.append(process)
        except OSError:
            continue
    return found


def cpu_seconds(pids: Iterable[int]) -> dict[int, float]:
    """Of those that are there. From their CPU clocks, because /proc counts in ticks of 10 ms."""
    libc, clock, used = ctypes.CDLL(None), ctypes.c_int(), {}
    for pid in pids:
        try:
            if libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
                used[pid] = time.clock_gettime(clock.value)
        except OSError:
            continue
    return used


def column_cpu() -> float:
    """What clients and service have used so far, in microseconds."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    living = cpu_seconds(int(process.name) for process in marked_processes(os.environ[MARK]))
    return (ended.ru_utime + ended.ru_stime + sum(living.values())) * 1e6


def proportional_memory(process: Path) -> int:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def time_of(*command: str) -> float:
    start = time.perf_counter()
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit(f"{command[0]} failed")
    return (time.perf_counter() - start) * 1e6


class Client:
    """The benchmark's program, in a mode in which it answers each line with one."""

    def __init__(self, *command: str, **variables: str) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        env={**os.environ, **variables})

    def tell(self, line: object = "") -> None:
        assert self.process.stdin
        os.write(self.process.stdin.fileno(), f"{line}\n".encode())

    def hear(self) -> list[str]:
        assert self.process.stdout
        return self.process.stdout.readline().decode().split() or sys.exit("a client failed")

    def end(self) -> None:
        self.process.communicate()
        if self.process.returncode != 0:
            sys.exit("a client failed")


def measure_calls(program: str, mode: str, **variables: str) -> Figures:
    client, figures = Client(program, mode, **variables), {}
    while client.hear() == ["ready"]:
        before = column_cpu()
        client.tell()
        name, median, p99, operations = client.hear()
        figures.update({name: float(median), f"{name}.cpu": (column_cpu() - before) / int(operations)})
        if float(p99):
            figures[f"{name}.p99"] = float(p99)
        client.tell()
    client.end()
    return figures


def measure_ranks(program: str, count: int) -> Figures:
    before, start = column_cpu(), time.perf_counter()
    ranks = [Client(program, "rank") for _ in range(count)]
    for rank in ranks:
        rank.hear()
    elapsed = (time.perf_counter() - start) * 1e6
    used = column_cpu() - before
    memory = sum(proportional_memory(process) for process in marked_processes(os.environ[MARK]))
    for rank in ranks:
        rank.end()
    return {f"time_{count}": elapsed, f"time_{count}.cpu": used, f"memory_{count}": memory}


def measure_processes(program: str) -> Figures:
    before = column_cpu()
    times = [time_of(program, "once") for _ in range(9)]
    figures = {"start_up": statistics.median(times), "start_up.cpu": (column_cpu() - before) / len(times)}
    for count in RANK_COUNTS:
        figures.update(measure_ranks(program, count))
    return figures


def measure_throughput(program: str, count: int, seconds: float) -> Figures:
    """Wall time over the launches of all clients, which start together once each has its context."""
    clients = [Client(program, "throughput") for _ in range(count)]
    for client in clients:
        client.hear()
    before = column_cpu()
    times, batches, launches = [], [], 0
    for _ in range(WINDOWS):
        start = time.monotonic()
        for client in clients:
            # All stop together, however late the scheduler lets one begin.
            client.tell(start + seconds / WINDOWS)
        done = sum(int(client.hear()[0]) for client in clients)
        times.append((time.monotonic() - start) * 1e6 / done)
        launches += done
    used = column_cpu() - before
    for client in clients:
        client.tell(0)
        batches += [float(each) for each in client.hear()]
        client.end()
    name = f"shared_{count}"
    return {name: statistics.median(times), f"{name}.cpu": used / launches,
            f"{name}.p99": sorted(batches)[len(batches) * 99 // 100]}


def measure_flood(program: str) -> Figures:
    def probe(name: str, priority: str) -> Figures:
        figures = measure_calls(program, "probe", CAL_PRIORITY=priority)
        return {name: figures["probe"], f"{name}.p99": figures["probe.p99"]}

    figures = probe("alone", "normal")
    neighbour = Client(program, "flood")
    neighbour.hear()
    figures.update({**probe("equal", "normal"), **probe("favoured", "high")})
    neighbour.end()
    return figures


def measure_programs() -> Figures:
    """Each program's own rate, as the time of a billion operations."""
    def rates(pattern: str, *command: str) -> list[float]:
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return [float(rate) for rate in re.findall(pattern, output)] or sys.exit(f"{command[0]} gave no rate")

    # The mask lacks the password, so the attack runs until its time is up.
    attack = ("-m", "0", "-a", "3", "-D", "1,2", "--force", "--potfile-disable", "--restore-disable",
              "--logfile-disable", "--runtime", "4", "--status", "--machine-readable", hashlib.md5(b"").hexdigest(),
              "?a" * 8)
    hashes = rates(r"SPEED\t(\d+)\t1000\t", "sh", "-c", 'hashcat "$@" || [ $? = 4 ]', "-", *attack)
    return {"gemm": 1e6 / rates(r"\S+", "/usr/bin/python3", str(Path(__file__).with_name("gemm.py")))[0],
            "clpeak": 1e6 / statistics.geometric_mean(rates(r"float\d* *: ([\d.]+)", "clpeak", "--compute-sp")),
            "hashcat": 1e15 / hashes[-1]}


def measure_loops() -> Figures:
    def step_of(name: str, python: str, *variables: str) -> float:
        command = ("env", *variables, python, "-B", "-Wignore", str(Path(__file__).with_name("programs.py")), name)
        return float(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])

    tools = Path(__file__).resolve().parents[2] / "build/test-tools"
    intel = tools / "intel-opencl/lib"
    frames = ("-nostdin", "-v", "error", "-init_hw_device", "opencl=cl:0.0", "-filter_hw_device", "cl",
              "-filter_complex", "color=size=1280x720:rate=60:duration=1,format=yuv420p,hwupload,transpose_opencl,"
              "hwdownload,format=yuv420p", "-f", "null", "-")
    return {"ffmpeg": time_of("ffmpeg", *frames),
            "opencv": step_of("opencv", "/usr/bin/python3", "OPENCV_OPENCL_DEVICE=::0"),
            "tinygrad": step_of("tinygrad", "/usr/bin/python3", "DEV=CL", f"PYTHONPATH={tools / 'cuda-programs'}"),
            "openmm": step_of("openmm", "/usr/bin/python3"),
            "dpctl": step_of("dpctl", str(tools / "sycl/bin/python"), f"LD_LIBRARY_PATH={tools / 'sycl/lib'}:{intel}",
                             f"OCL_ICD_FILENAMES={intel / 'intel-ocl-cpu/libintelocl.so'}",
                             f"OCL_ICD_VENDORS={intel / 'intel-ocl-cpu/libintelocl.so'}")}


def measure(program: str, part: str, counts: Sequence[int], seconds: float) -> Figures:
    if part == "layer":
        return measure_calls(program, part)
    time_of(program, "once")
    if part == "throughput":
        figures = {name: each for count in counts for name, each in measure_throughput(program, count, seconds).items()}
        if {16, 128} <= set(counts):
            figures["growth"] = figures["shared_128"] / figures["shared_16"]
        return figures
    parts: dict[str, Callable[[], Figures]] = {
        "calls": lambda: measure_calls(program, part),
        "processes": lambda: measure_processes(program),
        "flood": lambda: measure_flood(program),
        "programs": measure_programs,
        "loops": measure_loops,
        "starts": lambda: {"preloaded": statistics.median(time_of("/bin/true") for _ in range(99))},
    }
    return parts[part]()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("client")
    parser.add_argument("part")
    parser.add_argument("--counts", type=int, nargs="+", default=CLIENT_COUNTS)
    parser.add_argument("--seconds", type=float, default=2.5)
    options = parser.parse_args()
    # The hardware check sets none, and wants no CPU times.
    os.environ.setdefault(MARK, str(os.getpid()))
    print(json.dumps(measure(options.client, options.part, options.counts, options.seconds)))


if __name__ == "__main__":
    main()
