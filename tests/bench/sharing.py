"""Times suspension, oversubscription and compute limits, on PoCL and the test drivers. See docs/suspension.md."""

import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support.apis import CUDA, LEVEL_ZERO, OPENCL, SMALL_DEVICES
from support.harness import Service, Shell

ROUNDS = 5
SIZE = 160 << 20
# To and from a block of the program's, which is in memory already.
COPIES = {
    "ocl": ("cl('EnqueueReadBuffer', queue, memory, 1, 0, size, block, 0, 0, 0)",
            "cl('EnqueueWriteBuffer', queue, memory, 1, 0, size, block, 0, 0, 0)"),
    "cuda": ("cu('MemcpyDtoH_v2', block, memory, size)", "cu('MemcpyHtoD_v2', memory, block, size) or wait()"),
    "l0": ("copy(block, memory, size)", "copy(memory, block, size)"),
}


@contextmanager
def private_shell():
    with tempfile.TemporaryDirectory() as directory:
        shell = Shell(Path(directory))
        shell.env |= {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd", "CAL_TEST_ZE_NO_GUARD": "1"}
        Service(shell, shell.start("calrun", "-p", stderr=subprocess.DEVNULL))
        try:
            yield shell
        finally:
            shell.run("calrun", "-q", "--force")
            for process in shell.started:
                process.kill()


def seconds_of(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def holding(api, shell, env=None, **options):
    return api.started(shell, SMALL_DEVICES[api.name] | (env or {}), **options).do(
        f"(memory := on_device(size := {SIZE}))", "(block := ctypes.create_string_buffer(pattern(1, size))) and None",
        COPIES[api.name][1])


def rates(api, shell):
    """Of the driver's own copies. The time of an order that moves nothing is taken off."""
    bare = holding(api, shell, bare=True)
    found = {"First suspension": [], "Later suspension": [], "Suspension of what has not changed": [], "Resumption": []}
    for _ in range(ROUNDS):
        client, empty = holding(api, shell, {"CAL_SUSPEND_AFTER": "1h"}), api.started(shell, SMALL_DEVICES[api.name])

        def order(flag):
            return [seconds_of(lambda: shell.output("calrun", flag, str(each.process.pid))) for each in (client, empty)]

        out, back = (min(seconds_of(lambda: bare.do(copy)) for _ in range(3)) for copy in COPIES[api.name])
        for name in list(found)[:3]:
            for title, flag, own in ((name, "--suspend", out), ("Resumption", "--resume", back)):
                whole, fixed = order(flag)
                found[title].append(own / max(whole - fixed, 1e-3))
            if name == "First suspension":
                client.do(COPIES[api.name][1])
        client.finish(), empty.finish()
    return {f"{name}: rate": statistics.median(ratios) for name, ratios in found.items()}


def turns(api, shell):
    """Two clients that do not fit together. Each has kernels for about 10 s."""
    def work(workers, count):
        for client in workers:
            client.send(f"[step() for _ in range({count})] and None")
        for client in workers:
            client.answer()

    clients = [holding(api, shell, {"CAL_OVERSUBSCRIBE": 1}).do("(step := busy_work()) and step()") for _ in range(2)]
    count = clients[1]("repeat(10, step)")
    alone = seconds_of(lambda: work(clients[1:], count))
    together = seconds_of(lambda: work(clients, count))
    return {"Two that take turns: throughput, of one after the other": 2 * alone / together}


def limits(api, shell):
    found = {}
    for route in ("shared", "direct"):
        client = api.started(shell, {"CAL_ROUTE": route}).do("(work := busy_work()) and None", "repeat(0.3, work)")
        counts = {}
        for limit in ("off", "30%", "off", "30%"):
            shell.output("calrun", "--set", str(client.process.pid), "--compute-limit", limit)
            counts[limit] = counts.get(limit, 0) + client("repeat(2, work)")
        found[f"At a limit of 30%, {route}: throughput"] = counts["30%"] / counts["off"]
        client.finish()
    return found


def main():
    columns = {}
    for title, api in {"OpenCL": OPENCL, "CUDA": CUDA, "Level Zero": LEVEL_ZERO}.items():
        columns[title] = {}
        for part in (rates, turns, limits):
            with private_shell() as shell:
                columns[title] |= part(api, shell)
    print(f"| | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for row in columns["OpenCL"]:
        print(f"| {row} | " + " | ".join(f"{column[row]:.2f}×" for column in columns.values()) + " |")


if __name__ == "__main__":
    main()
