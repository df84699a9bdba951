"""Finds the version in which each variant of a function came, for an API that looks functions up by version."""

import re
from collections import defaultdict
from dataclasses import dataclass

from .headers import GeneratorError


@dataclass(frozen=True)
class Variant:
    base: str
    version: int
    is_twin: bool
    symbol: str


def _families(names: list[str], pattern: str) -> dict[tuple[str, bool], list[tuple[int, str]]]:
    families = defaultdict(list)
    for name in names:
        if parts := re.fullmatch(pattern, name):
            families[parts["base"], parts["twin"] is not None].append((int(parts["number"] or 1), name))
    return families


def variants_of(functions: list[str], typedefs: list[str], patterns: dict[str, str]) -> list[Variant]:
    """Sorted by base name and version. A family's n-th oldest typedef belongs to its n-th oldest function."""
    versions = _families(typedefs, patterns["typedef"])
    variants = []
    for (base, is_twin), symbols in sorted(_families(functions, patterns["function"]).items()):
        if len(versions[base, is_twin]) != len(symbols):
            raise GeneratorError(f"the headers do not give one version for each variant of {base}")
        for (version, _), (_, symbol) in zip(sorted(versions[base, is_twin]), sorted(symbols)):
            variants.append(Variant(base, version, is_twin, symbol))
    return variants
