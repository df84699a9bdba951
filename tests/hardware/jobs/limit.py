"""What a job needs to check the memory limit that it runs under."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from typing import Any

LIMIT = int(os.environ.get("CAL_MEMORY_LIMIT", "0G").rstrip("G")) << 30


def own_status() -> dict[str, Any]:
    status = json.loads(subprocess.check_output([os.environ["CALRUN"], "--status", "--json"]))
    return next(client for worker in status["workers"] for client in worker["clients"] if client["pid"] == os.getpid())


def smi_total() -> int | None:
    """In MiB, as nvidia-smi has it from NVML."""
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(command).split()[0]) if shutil.which(command[0]) else None
