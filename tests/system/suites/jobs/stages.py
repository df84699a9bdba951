"""Runs a job's stages. Foreign kernels compute nothing on the test driver, so stages check all but their results."""

import sys
import traceback


def run(*stages):
    """Prints a line for each. A failure does not hide the stages after it."""
    failures = 0
    for stage in stages:
        try:
            stage()
            outcome = "passed"
        except Exception:
            traceback.print_exc()
            outcome = "failed"
            failures += 1
        print(f"outcome: {stage.__name__} {outcome}", flush=True)
    sys.exit(failures > 0)
