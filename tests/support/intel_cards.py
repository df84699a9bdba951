"""The Level Zero test driver as one of Intel's cards, behind a loader that has the calls that SYCL needs."""

import pytest

from hardware.prerequisites import installed

on_each_card = pytest.mark.parametrize("identity", ["max", "battlemage"])
on_each_route = pytest.mark.parametrize("bare", [True, False], ids=["bare", "shared"])


def card(identity="max"):
    return {"CAL_TEST_ZE_IDENTITY": identity, "LD_LIBRARY_PATH": installed("level-zero") / "lib"}
