"""python3 -m generator.version RELEASE OUTPUT FILE...: defines the version, from a hash of the files' tokens."""

import hashlib
import re
import sys
from pathlib import Path


def wire_hash(texts: list[str]) -> str:
    """Comments and layout do not count."""
    tokens = [re.findall(r"\w+|\S", re.sub(r"//.*|/\*(?s:.*?)\*/", "", text)) for text in texts]
    return hashlib.sha256(repr(tokens).encode()).hexdigest()[:12]


def main(release: str, output: str, *files: str) -> None:
    digest = wire_hash([Path(file).read_text(encoding="utf-8") for file in files])
    values = {"kWireHash": digest, "kRelease": release, "kProtocolVersion": f"{release}+{digest}"}
    lines = [f'namespace calrun {{ extern const char* const {name} = "{value}"; }}\n' for name, value in values.items()]
    Path(output).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
