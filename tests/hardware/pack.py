"""Writes the hardware check's bundle from a finished build."""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tarfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
TOP = "calrun-hardware-check"
LARGEST = 50 << 20
NOT_PACKED = re.compile("test_|prerequisites|pack|entry")
# The host has glibc, the drivers and Level Zero's loader, and libcudart lies beside its program.
NOT_SPARE = re.compile(r"(libc|libm|libdl|librt|libpthread|libcuda|libcudart|libze_loader)\.so\.")


def spare_libraries(files: list[Path]) -> dict[str, Path]:
    """Each is in a directory of its own, which host.py uses only where the host's copy will not do."""
    listing = subprocess.run(["ldd", *files], capture_output=True, text=True, check=False).stdout
    found = {name: path for name, path in re.findall(r"(\S+) => (\S+)", listing) if not NOT_SPARE.match(name)}
    if missing := [name for name, path in found.items() if not path.startswith("/")]:
        sys.exit(f"cannot find {', '.join(missing)}")
    return {f"spare/{name}/{name}": Path(path).resolve() for name, path in found.items()}


def contents(build: Path, rehearsal: bool) -> dict[str, Path]:
    """Maps the bundle's names to files. The build's parts keep their places, as they find each other by them."""
    programs = (build / "tests/hardware/programs.txt").read_text().strip().split(";")
    patterns = ["bin/calrun", "lib/calrun/**/*", "tests/kernels/*", "tests/libcudart.so.*"]
    patterns += [f"tests/{program}" for program in programs]
    if rehearsal:
        patterns += ["tests/drivers/*.so", "tests/drivers/bare/*"]
    if missing := [pattern for pattern in patterns if not any(build.glob(pattern))]:
        sys.exit(f"{build} lacks {', '.join(missing)}; run scripts/build hardware_programs")
    built = [path for pattern in patterns for path in build.glob(pattern) if path.is_file()]
    scripts = [*TESTS.glob("bench/*.py"), *TESTS.glob("hardware/**/*.py")]
    return {
        "run": TESTS / "hardware/entry.py",
        "README.md": TESTS.parent / "docs/hardware-check.md",
        "LICENSE": TESTS.parent / "LICENSE",
        **{str(path.relative_to(TESTS)): path for path in scripts if not NOT_PACKED.match(path.name)},
        **{str(path.relative_to(build)): path for path in built},
        **spare_libraries([path for path in built if path.parent.name != "kernels" and "_view_" not in path.name]),
    }


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--rehearsal", action="store_true", help="add the test driver, which the bundle then runs on")
    options = parser.parse_args()
    files = contents(options.build, options.rehearsal)
    with tarfile.open(options.bundle, "w:gz", compresslevel=1) as bundle:
        for name, path in sorted(files.items()):
            bundle.add(path, f"{TOP}/{name}", filter=without_owner)
    size = options.bundle.stat().st_size
    if size >= LARGEST:
        options.bundle.unlink()
        sys.exit(f"the bundle would take {size >> 20} MiB, and must stay under {LARGEST >> 20}")
    print(f"{options.bundle}: {size / (1 << 20):.1f} MiB")


if __name__ == "__main__":
    main()
