"""Everyday loops make no round trip but where they wait. Counts are the same on any driver, and on a busy machine."""

import json

import pytest

from support.apis import OPENCL, on, on_every_api
from support.harness import BUILD

PROGRAMS = {"ocl": "bench-patterns", "cuda": "bench-cuda-patterns", "l0": "ze-bench-patterns"}
# Words of the patterns' titles.
QUIET = {
    "ocl": ["small buffer", "sub-buffer", "sampler", "new kernel", "about 4 KiB", "Ask for", "List the", "range is new",
            "Fills", "new offsets", "profiling", "Small", "32 rows"],
    "cuda": ["grid is new", "attribute", "stream's order", "Fills", "event", "new offsets", "4 KiB of pinned"],
    "l0": ["Submit and wait", "range and pointer", "Fills"],
}


@on_every_api
def test_steady_loops_make_hardly_any(shell, api):
    def trips_and_operations(title, samples):
        result = shell.run("calrun", "--summary", "--json", PROGRAMS[api.name], title, input=f"{samples}\n",
                           env=api.forwarded)
        assert result.returncode == 0, result.stderr
        trips = sum(each["round_trips"] for each in json.loads(result.stderr)["functions"])
        return trips, samples * int(result.stdout.split()[1])

    titles = shell.output("calrun", PROGRAMS[api.name], env=api.forwarded).splitlines()
    for words in QUIET[api.name]:
        for title in [title for title in titles if words in title] or pytest.fail(f"no title has '{words}'"):
            (trips_before, before), (trips, operations) = (trips_and_operations(title, count) for count in (5, 15))
            assert trips - trips_before <= (operations - before) // 25, title


@on(OPENCL)
def test_a_posted_creation_that_fails_is_told_at_the_objects_use_and_the_next_wait(shell, service, api):
    client = api.started(shell, {"OPENCL_LAYERS": BUILD / "tests/libfailing_layer.so"})
    client.do("(good := on_device(64))", "(bad := create('Buffer', context, 0, 777, 0))")
    assert client("upload(bad, b'x')") == client("cl('Finish', queue)") == api.out_of_memory
    assert client("create('Buffer', context, 0, 777, 0)") == api.out_of_memory
    assert client("free(bad) or upload(good, b'ok') or download(good, 2)") == b"ok"
