"""make_wheel.py BUILD_TREE DIRECTORY: packs a build for glibc 2.28 as a wheel. It installs as into a prefix."""

import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def pack(build: Path, directory: Path, work: Path) -> None:
    version = subprocess.check_output([build / "bin/calrun", "--version"], text=True).split()[1]
    prefix = work / f"calrun-{version}.data/data"
    subprocess.run(["cmake", "--install", build, "--strip", "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    # The unit would name this directory.
    shutil.rmtree(prefix / "share/systemd")
    for link in list((prefix / "lib/calrun/cuda").iterdir()):
        link.unlink()
        shutil.copy(build / "shim/libcuda_alias.so", link)

    (about := work / f"calrun-{version}.dist-info").mkdir()
    (about / "WHEEL").write_text("Wheel-Version: 1.0\nGenerator: calrun\nRoot-Is-Purelib: false\n"
                                 f"Tag: py3-none-manylinux_2_28_{platform.machine()}\n")
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: calrun\nVersion: {version}\nLicense: MIT\n"
                                    "Summary: Runs the GPU work of many processes in one context\n"
                                    "Description-Content-Type: text/markdown\n\n"
                                    + (prefix / "share/doc/calrun/README.md").read_text())
    subprocess.run([sys.executable, "-m", "wheel", "pack", work, "--dest-dir", directory], check=True,
                   stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        pack(Path(sys.argv[1]), Path(sys.argv[2]), Path(temporary))
