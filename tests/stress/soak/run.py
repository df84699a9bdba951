"""Runs clients that check their results under kills, stops, suspensions and faults. The service must keep nothing."""

import argparse
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

from .churn import EXITED, KILLS, ROUNDS, STOPS, SUSPENSIONS, Churn
from .faults import run_faults
from .service import (PATIENCE, Failure, Service, bare_environment, eventually, kilobytes_of, parse_options, positive,
                      print_table, private_service)

# What glibc allows on two cores. The service is held to it, so that the margins are the same on any machine.
ARENAS = 16
# How far above its start a process may end. An arena, or a cached thread stack in its stead, is two mappings that never
# go, and an arena keeps some freed memory.
MARGINS = {"descriptors": 0, "threads": 0, "shared mappings": 0, "all mappings": 2 * ARENAS, "memory KiB": 512 * ARENAS}
WARM_UP_SECONDS = 8
Levels = dict[tuple[str, str], int]


def levels_of(processes: dict[int, str]) -> Levels:
    levels: Levels = {}
    for pid, name in processes.items():
        try:
            mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
            figures = (len(os.listdir(f"/proc/{pid}/fd")), len(os.listdir(f"/proc/{pid}/task")),
                       sum("memfd:" in mapping for mapping in mappings), len(mappings), kilobytes_of(pid))
        except OSError as error:
            raise Failure(f"the {name} has gone") from error
        levels |= {(name, what): figure for what, figure in zip(MARGINS, figures)}
    return levels


def resting_levels(service: Service, processes: dict[int, str]) -> Levels:
    """A worker frees some things after their session has ended, so this waits for a second without change."""
    if not eventually(lambda: service.sessions() == 0):
        raise Failure(f"sessions are left {PATIENCE} s after their clients: {service.status()['workers']}")

    def is_steady() -> bool:
        before = levels_of(processes)
        time.sleep(1)
        return levels_of(processes) == before

    if not eventually(is_steady):
        raise Failure("the service does not come to rest without clients")
    return levels_of(processes)


def excesses(start: Levels, end: Levels) -> list[str]:
    return [f"the {name}'s {what} went from {first} to {end[name, what]}" for (name, what), first in start.items()
            if (end[name, what] - first > MARGINS[what] if MARGINS[what] else end[name, what] != first)]


def print_counts(counts: dict[str, Counter[str]]) -> None:
    titles = [*KILLS, EXITED, STOPS, SUSPENSIONS, ROUNDS]
    rows = counts | {"all": sum(counts.values(), Counter[str]())}
    print_table("Clients", titles, {name: [str(row[title]) for title in titles] for name, row in rows.items()})


def print_levels(start: Levels, end: Levels) -> None:
    rows = {name: [f"{start[name, what]} → {end[name, what]}" for what in MARGINS] for name, _ in start}
    print_table("Start → end", list(MARGINS), rows | {"margin": [str(margin) for margin in MARGINS.values()]})


class Superseded(Failure):
    """On a busy machine, a killed client's work can last long enough for that. The levels then say nothing."""


def soak(service: Service, options: argparse.Namespace) -> list[str]:
    """Returns the faults that let the run go on, and raises the others."""
    # Short enough for about three times the kills that are asked for, because a loaded machine achieves fewer.
    life = min(3, options.clients * options.seconds / options.kills / 3)
    churn = Churn(options.build, options.api, service.client_environment, options.seed, life)
    for api in options.api:
        churn.rehearse(api)
    processes = service.processes()
    if sorted(processes.values()) != sorted(["supervisor", *(f"{api} worker" for api in options.api)]):
        raise Failure(f"the clients do not have one worker for each API: {processes}")

    def watch() -> None:
        if (now := service.processes()).items() > processes.items():
            raise Superseded(f"a second worker was started: {now}")
        if now != processes:
            raise Failure(f"a worker died or was replaced: the service was {processes}, and is {now}")

    churn.run(options.clients, WARM_UP_SECONDS, watch)
    start = resting_levels(service, processes)
    for counts in churn.counts.values():
        counts.clear()
    try:
        churn.run(options.clients, options.seconds, watch)
    finally:
        print_counts(churn.counts)
    resting_levels(service, processes)
    eventually(lambda: not excesses(start, levels_of(processes)), 10)
    end = levels_of(processes)
    watch()
    print_levels(start, end)

    faults = excesses(start, end)
    survivors = run_faults(service, options.build, options.api, options.faults, random.Random(options.seed))
    print(f"{options.faults} deaths of all workers, which {survivors} clients outlived\n")
    for api in options.api:
        churn.rehearse(api)
    if not eventually(lambda: service.sessions() == 0 and len(service.processes()) == len(processes)):
        raise Failure(f"sessions or workers are left after the faults: {service.status()['workers']}")
    supervisor = {pid: name for pid, name in processes.items() if name == "supervisor"}
    its_start = {key: level for key, level in start.items() if key[0] == "supervisor"}
    eventually(lambda: not excesses(its_start, levels_of(supervisor)), 10)
    faults += excesses(its_start, levels_of(supervisor))
    faults += [f"no {api} client checked a round" for api, counts in churn.counts.items() if not counts[ROUNDS]]
    if (kills := sum(counts[kind] for counts in churn.counts.values() for kind in KILLS)) < options.kills:
        faults.append(f"only {kills} of {options.kills} kills were reached")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=positive, default=600, help="after the warm-up; 600 by default")
    parser.add_argument("--clients", type=positive, default=32, help="at any time; 32 by default")
    parser.add_argument("--kills", type=positive, default=2000, help="the least that must be reached; 2000 by default")
    parser.add_argument("--faults", type=positive, default=50, help="deaths of all workers, at the end; 50 by default")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="repeats the choices, not the timing")
    options = parse_options(parser, "soak-client")
    print(f"{options.clients} clients of {', '.join(options.api)} for {options.seconds} s, seed {options.seed}\n",
          flush=True)
    environment = bare_environment(options.build) | {"MALLOC_ARENA_MAX": str(ARENAS)}
    for attempts_left in (2, 1, 0):
        with private_service(options.build, environment) as service:
            is_void = False
            try:
                faults = soak(service, options)
            except Failure as failure:
                faults = [str(failure)]
                is_void = isinstance(failure, Superseded) and not service.log()
            faults += [f"the service logged: {line}" for line in service.log() if "has changed since" not in line]
        if not is_void or not attempts_left:
            break
        print(f"starting again: {faults[0]}\n", flush=True)
    if faults:
        sys.exit("\n".join(f"FAILED: {fault}" for fault in faults))
    print("passed")


if __name__ == "__main__":
    main()
