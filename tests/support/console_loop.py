"""Evaluates each line of stdin, and answers on the descriptor in ANSWERS."""

import ctypes
import os
import random
import sys
import threading
import time


class Failed(Exception):
    """A call of the API has failed with this code."""


def outcome_of(action):
    try:
        return action()
    except Failed as failure:
        return f"error {failure}"


def in_child(action, raw=False):
    """What it gives in a copy of this process, made by the C library's fork or by the system call alone."""
    reading, writing = os.pipe()
    clone, child_ended = {"x86_64": 56, "aarch64": 220}[os.uname().machine], 17
    child = ctypes.PyDLL(None).syscall(clone, *map(ctypes.c_long, [child_ended, 0, 0, 0, 0])) if raw else os.fork()
    if child == 0:
        os.write(writing, str(outcome_of(action)).encode())
        ctypes.PyDLL(None).exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    return os.read(reading, 100).decode()


def in_background(action):
    threading.Thread(target=action, daemon=True).start()


def pattern(seed, size):
    """Bytes that differ from page to page, and with the seed."""
    return (random.Random(seed).randbytes(4099) * (size // 4099 + 1))[:size]


def repeat(seconds, action):
    """How often it ran."""
    count, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        action()
        count += 1
    return count


def set_options(text):
    return ctypes.CDLL(None).calrun_set_runtime_options(text.encode())


def serve(names):
    names |= {"os": os, "outcome_of": outcome_of, "in_child": in_child, "in_background": in_background,
              "set_options": set_options, "threading": threading, "pattern": pattern, "repeat": repeat}
    with open(int(os.environ["ANSWERS"]), "w", buffering=1) as answers:
        for line in sys.stdin:
            try:
                answer = eval(line, names)
            except Failed as failure:
                answer = f"error {failure}"
            ctypes.CDLL(None).fflush(None)
            print(repr(answer), file=answers)
