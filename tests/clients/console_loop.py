"""Evaluates each line of stdin, and answers on the descriptor in ANSWERS."""

import ctypes
import os
import sys


class Failed(Exception):
    """A call of the API has failed with this code."""


def serve(names):
    with open(int(os.environ["ANSWERS"]), "w", buffering=1) as answers:
        for line in sys.stdin:
            try:
                answer = eval(line, names)
            except Failed as failure:
                answer = f"error {failure}"
            ctypes.CDLL(None).fflush(None)
            print(repr(answer), file=answers)
