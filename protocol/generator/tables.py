"""Level Zero's tables of functions, and the structures that can be links in its chains."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from .headers import Headers


@dataclass(frozen=True)
class Slot:
    field: str
    function: str
    since: str


@dataclass(frozen=True)
class Table:
    getter: str
    type: str
    slots: list[Slot]


@dataclass(frozen=True)
class Link:
    tag: str
    type: str
    is_plain: bool
    """Its bytes mean the same in another process."""


def tables_of(headers: Headers, spec: dict[str, Any]) -> list[Table]:
    """A slot whose version is not known is left out, because an older loader has no room for it."""
    tables = []
    for getter in headers.functions.values():
        if not getter.name.endswith("ProcAddrTable"):
            continue
        table = getter.parameters[1].pointee or ""
        oldest = spec["oldest_slots"].get(table.removesuffix("_dditable_t"), 0)
        slots = []
        for index, field in enumerate(headers.structs[f"_{table}"]):
            function = re.sub(r"_pfn(\w+)_t", r"\1", field.type)
            if since := spec["oldest_version"] if index < oldest else spec["since"].get(function):
                slots.append(Slot(field.name, function, since))
        tables.append(Table(getter.name, table, slots))
    return tables


def links_of(headers: Headers, spec: dict[str, Any]) -> list[Link]:
    links = []
    for prefix in ("ze", "zes"):
        for tag in headers.enumerators[f"{prefix}_structure_type_t"]:
            name = spec["link_types"].get(tag, tag.lower().replace("_structure_type", "") + "_t")
            if fields := headers.structs.get(f"_{name}"):
                points = any("*" in field.type or field.type.endswith("_handle_t") for field in fields[2:])
                refused = any(fnmatchcase(name, pattern) for pattern in spec["refused_links"])
                links.append(Link(tag, name, not points and not refused))
    return links
