"""The pieces that the report is made of."""

from __future__ import annotations

import re
from typing import Iterable, Sequence


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def block(title: str, lines: Iterable[str]) -> list[str]:
    """Nothing, if there are no lines."""
    text = "\n".join(line[:240] for line in lines)
    return [f"{title}:\n```\n{text}\n```"] if text else []


def last_lines(title: str, output: str, count: int = 15) -> list[str]:
    return block(title, output.splitlines()[-count:])


def matches(title: str, pattern: str, output: str) -> list[str]:
    """Each different match once, in the order of their first appearance."""
    return block(title, dict.fromkeys(re.findall(pattern, output, re.MULTILINE)))


def calrun_lines(output: str) -> list[str]:
    return [*matches("Export tables asked for", "export table [0-9a-f]{32}.*", output),
            *matches("Refused calls, and calrun's other complaints", "calrun: (?:warning|error|critical).*", output)]
