"""A private instance of NVIDIA's Multi-Process Service. It changes no setting of the card."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import tempfile
import uuid
from typing import Iterator

from .host import Host
from .outcome import Skip
from .processes import GRACE, MARK, end_marked

CONTROL = "nvidia-cuda-mps-control"


class Mps:
    def __init__(self, host: Host, pipes: str) -> None:
        self.log = host.logs / "mps-control.log"
        # What makes a program its client.
        self.variables = {"CUDA_MPS_PIPE_DIRECTORY": pipes, "CUDA_MPS_LOG_DIRECTORY": str(host.logs)}
        self.environment = {**host.environment, **self.variables, MARK: uuid.uuid4().hex}

    def tell(self, command: str) -> str:
        """Also when the check's time is up, as the daemon must still be stopped."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return subprocess.run([CONTROL], input=f"{command}\n", env=self.environment, capture_output=True,
                                  text=True, timeout=GRACE, check=False).stdout
        return ""

    def has_served(self) -> bool:
        """A client that cannot reach the daemon runs bare, and says nothing."""
        return re.search(r"^\d+$", self.tell("get_server_list"), re.MULTILINE) is not None


@contextlib.contextmanager
def private_mps(host: Host) -> Iterator[Mps]:
    if shutil.which(CONTROL) is None:
        raise Skip(f"{CONTROL} is not installed")
    with tempfile.TemporaryDirectory() as pipes:
        mps = Mps(host, pipes)
        try:
            if host.runner.run([CONTROL, "-d"], mps.environment, mps.log, 10).status != 0:
                raise Skip(f"its daemon did not start: see logs/{mps.log.name}")
            yield mps
        finally:
            mps.tell("quit")
            end_marked(mps.environment[MARK], GRACE)
