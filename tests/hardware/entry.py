#!/usr/bin/env python3
"""The bundle's entry point. It lies in the bundle's root as `run`."""

import sys
from pathlib import Path

from hardware.check import main

if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
