"""Runs each libFuzzer target from its seeds, and fails if one finds a fault."""

import argparse
import os
import random
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

APIS = ("ocl", "cuda", "l0")
# How many inputs make a brief run.
RUNS = {"handshake": 30000, "images": 30000, "masks": 30000, "options": 1500, **dict.fromkeys(APIS, 900)}
# An input can ask for any amount of memory, so a larger request fails and a larger total ends the run.
MOST_ALLOCATION_MB = 256
MOST_RESIDENT_MB = 2048


def field(text: bytes) -> bytes:
    return struct.pack("Q", len(text)) + text + bytes(-len(text) % 8)


def seeds_of(target: str, build: Path) -> list[bytes]:
    if target == "handshake":
        return [struct.pack("Q", 1) + field(b"group") + bytes(47) + b"\1" + field(b"job") + field(b"") + bytes(8) +
                field(b"POCL_DEBUG") + field(b"1"),
                b"CALRUN".ljust(80, b"\0")]
    if target == "images":
        return [path.read_bytes() for path in sorted((build / "tests/kernels").iterdir())
                if path.suffix in (".fatbin", ".cubin", ".ptx", ".spv") and path.stat().st_size < 20000]
    if target == "masks":
        return [b"0,2,-1,1", b"GPU-ab1,GPU-cd", b"MIG-GPU-ab12/1/2", b"0.1,2.3", b"default"]
    if target == "options":
        return [b"CAL_ASYNC_CALLS= off\nCAL_DRIVER_ENV=A,B\nA=1\nCAL_MAX_VERBOSITY=info\nCAL_GRUOP=x",
                b"CAL_MEMORY_LIMIT=1.5GiB",
                b'CAL_RUNTIME_OPTIONS={"target.hostSyncTimeout": 1e-3, "streamCallbacks.numWorkerThreads": "auto"}',
                b"LD_PRELOAD=a.so /x/libcalrun_cuda.so\nLD_LIBRARY_PATH=:/lib/calrun\nZE_AFFINITY_MASK=0.0,0.1"]
    # One command of each number, with mostly zeros and known handles.
    words = random.Random(1)
    return [struct.pack("HB", op, 12) + bytes(words.choice([0, 0, 8, 2 + 8 * words.randrange(8)]) for _ in range(12))
            for op in range(400)]


def run(target: str, options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(seeds_of(target, options.build)):
            (corpus / str(number)).write_bytes(seed)
        drivers = options.build / "tests/drivers"
        env = os.environ | {
            "FUZZ_TARGET": target, "TMPDIR": scratch, "POCL_CACHE_DIR": scratch,
            # The drivers keep memory for good, and may be asked for more than there is.
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0:handle_sigfpe=1"
                            f":max_allocation_size_mb={MOST_ALLOCATION_MB}:hard_rss_limit_mb={MOST_RESIDENT_MB}"
                            # PoCL's compiler replaces the stack for signals.
                            ":use_sigaltstack=0",
            "OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd", "CAL_CUDA_DRIVER": str(drivers / "libcuda_test.so"),
            "CAL_L0_DRIVER": str(drivers / "libze_test.so"),
            # Many inputs get the client dropped, which it should notice at once.
            "CAL_RUNTIME_OPTIONS": '{"target.exceptionPollPeriodUs": 1000}',
        }
        length = f"-max_total_time={options.seconds}" if options.seconds else f"-runs={RUNS[target]}"
        # Left to itself, libFuzzer would take long to allow an input of more than one command.
        sizes = ["-len_control=0", "-max_len=256"] if target in APIS else []
        result = subprocess.run(
            [options.program, length, *sizes, f"-seed={options.seed}", "-timeout=90",
             f"-rss_limit_mb={MOST_RESIDENT_MB}", "-malloc_limit_mb=2147483647",
             f"-artifact_prefix={options.program.parent}/{target}-", corpus],
            env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace", check=False)
    lines = result.stderr.splitlines()
    shown = [line for line in lines if not line.startswith("#") or "DONE" in line]
    print(f"{target}:", "\n".join(shown[-100:] if result.returncode else [line for line in shown if "DONE" in line]))
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--target", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--seconds", type=int, help="for each target, in place of a brief run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(lambda target: run(target, options), options.target))) else 1


if __name__ == "__main__":
    sys.exit(main())
