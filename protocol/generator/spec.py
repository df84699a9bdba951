"""Joins an annotation file to the headers, and so decides the fate of every entry point."""

import re
from dataclasses import dataclass, field, replace
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any, Iterable

from .headers import Function, GeneratorError, Headers, Parameter
from .tables import Link, Table, links_of, tables_of
from .variants import Variant, variants_of

_CALL_KEYS = {"form", "wrapped", "custom", "blocks", "effect", "before", "key"}
_ARRAY = re.compile(r"(in|out|inout)(?:\[(.+)\])?")
_LENGTH = re.compile(r"\d+|\w+( - \d+)?|(?!sizeof)\w+\(\w+\)")
_ARRAY_CODECS = {"in": "array", "out": "output", "inout": "inout"}
_NOT_ANNOTATED = "it is newer than calrun's annotations"


class Fate(Enum):
    GENERATED = "generated"
    WRAPPED = "generated, with a hand-written wrapper"
    MANUAL = "hand-written"
    LOCAL = "answered in the shim"
    REFUSED = "refused"


@dataclass(frozen=True)
class Field:
    """A parameter on the wire. `codec` names the pair of put_ and get_ methods that carry it."""

    name: str
    codec: str
    type: str
    length: str | None = None
    is_required: bool = False
    """The worker checks that it is not null."""


@dataclass
class EntryPoint:
    function: Function
    fate: Fate
    detail: str = ""
    """The helper or other entry point of a local one, or the reason for a refusal."""
    form: str = ""
    effect: str | None = None
    taken: list[Parameter] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    is_custom: bool = False
    """The worker calls a hand-written function in place of the driver's."""
    twin_of: str | None = None
    """The entry point that this one equals, but for its default stream."""
    before: list[Parameter] | None = None
    """What the worker's hand-written step before the driver's function gets, if there is one."""
    blocks: bool = False
    key: list[Parameter] | None = None
    """What the shim's hand-written rule for its validation key gets, if there is one."""
    hook: list[str] = field(default_factory=list)
    """On the direct route: the hook's name, and the parameters that it gets."""


@dataclass(frozen=True)
class Api:
    name: str
    header: str
    error_parameter: str
    handles: list[str]
    entry_points: list[EntryPoint]
    messages: dict[str, str]
    dispatch_slots: list[str]
    variants: list[Variant]
    statuses: list[str]
    tables: list[Table]
    links: list[Link]
    before_route: list[str]
    other_names: list[str]
    enqueues: list[str]
    has_gate: bool
    structs: dict[str, list[Parameter]]

    def target_of(self, entry: EntryPoint) -> str:
        """The shim's function that carries the call out."""
        name = entry.detail or entry.twin_of or entry.function.name
        fates = {each.function.name: each.fate for each in self.entry_points}
        return name if name not in fates else f"{'forward' if fates[name] is Fate.GENERATED else 'manual'}::{name}"


def _alternatives(pattern: str) -> list[str]:
    """Expands {a,b} as a shell does."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if braces is None:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end():]
    return [whole for choice in braces[1].split(",") for whole in _alternatives(before + choice + after)]


def _matching(pattern: str, functions: dict[str, Function], newer: dict[str, str]) -> list[Function]:
    found: list[Function] = []
    for alternative in _alternatives(pattern):
        matches = [function for name, function in functions.items() if fnmatchcase(name, alternative)]
        if not matches and alternative not in newer:
            raise GeneratorError(f"the annotation for {alternative} matches no function in the headers")
        found += matches
    return found


def _field(function: Function, parameter: Parameter, note: str | None, handles: list[str]) -> Field:
    if parameter.pointee is None:
        if parameter.type in handles and note in (None, "optional"):
            return Field(parameter.name, "optional_handle" if note else "handle", parameter.type)
        if note is None:
            return Field(parameter.name, "value", parameter.type)
    elif note is None:
        raise GeneratorError(f"{function.name}: the pointer {parameter.name} needs an annotation")
    elif note in ("string", "properties", "address"):
        return Field(parameter.name, note, parameter.pointee)
    elif array := _ARRAY.fullmatch(note):
        direction, length = array[1], array[2] or "1"
        if not _LENGTH.fullmatch(length):
            raise GeneratorError(f"{function.name}: '{length}' is no number, parameter or function of a parameter")
        if parameter.pointee not in handles:
            element = "std::byte" if parameter.pointee == "void" else parameter.pointee
            return Field(parameter.name, _ARRAY_CODECS[direction], element, length)
        if direction == "in":
            return Field(parameter.name, "handles", parameter.pointee, length)
    raise GeneratorError(f"{function.name}: '{note}' does not suit {parameter.declaration}")


def _by_convention(function: Function, conventions: dict[str, str]) -> dict[str, str]:
    """The first convention that fits a parameter, and the one before it, annotates it."""
    notes = {}
    for before, parameter in zip((None, *function.parameters), function.parameters):
        both = f"{before.name if before else ''}, {parameter.declaration}"
        if note := next((note for pattern, note in conventions.items() if re.fullmatch(pattern, both)), None):
            notes[parameter.name] = note.format(before=before.name if before else "")
    return notes


def _named(function: Function, names: Iterable[str]) -> list[Parameter]:
    parameters = {parameter.name: parameter for parameter in function.parameters}
    try:
        return [parameters[name] for name in names]
    except KeyError as unknown:
        raise GeneratorError(f"{function.name} has no parameter {unknown.args[0]}") from None


def _generated(function: Function, notes: dict[str, Any], spec: dict[str, Any], headers: Headers) -> EntryPoint:
    notes = _by_convention(function, spec.get("conventions", {})) | notes
    form = notes.get("form", "")
    if form not in spec["forms"]:
        raise GeneratorError(f"{function.name}: the form must be one of {', '.join(spec['forms'])}")
    _named(function, notes.keys() - _CALL_KEYS)
    taken = _named(function, spec["forms"][form])
    fields = [_field(function, parameter, notes.get(parameter.name), spec["handles"])
              for parameter in function.parameters if parameter not in taken]
# Lengths go first, so that the worker can check each array against its length.
    fields.sort(key=lambda wire_field: wire_field.length is not None)
    wire_types = spec.get("wire_types", {})
    fields = [replace(wire_field, type=wire_types.get(wire_field.type, wire_field.type)) for wire_field in fields]
    if "also_optional" in spec:
        optional = {name for owner, name in headers.optional if owner == function.name} | set(spec["also_optional"])
        fields = [replace(wire_field, is_required=wire_field.name not in optional) for wire_field in fields]
    fate = Fate.WRAPPED if notes.get("wrapped") else Fate.GENERATED
    before, key = (_named(function, notes[note]) if note in notes else None for note in ("before", "key"))
    return EntryPoint(function, fate, "", form, notes.get("effect"), taken, fields, notes.get("custom", False), None,
                      before, notes.get("blocks", False), key)


def annotate(spec: dict[str, Any], headers: Headers) -> Api:
    functions = {name: found for name, found in headers.functions.items() if re.fullmatch(spec["functions"], name)}
    newer = spec.get("since", {})
    suffixes = spec.get("twin_suffixes", [])
    bases = {name: name.removesuffix(suffix) for name in functions for suffix in suffixes if name.endswith(suffix)}
    twins = [functions.pop(name) for name in bases]
    decided: dict[str, EntryPoint] = {}

    def decide(entry_point: EntryPoint) -> None:
        if decided.setdefault(entry_point.function.name, entry_point) is not entry_point:
            raise GeneratorError(f"{entry_point.function.name} is annotated twice")

    for pattern, notes in spec["calls"].items():
        for function in _matching(pattern, functions, newer):
            decide(_generated(function, notes, spec, headers))
    for pattern in spec["manual"]:
        for function in _matching(pattern, functions, newer):
            decide(EntryPoint(function, Fate.MANUAL))
    for pattern, helper in spec["local"].items():
        for function in _matching(pattern, functions, newer):
            decide(EntryPoint(function, Fate.LOCAL, helper))
    for pattern, reason in [*spec["refused"].items(), ("*", _NOT_ANNOTATED)]:
        for function in _matching(pattern, functions, newer):
            decided.setdefault(function.name, EntryPoint(function, Fate.REFUSED, reason))

    for pattern, note in spec.get("hooks", {}).items():
        for function in _matching(pattern, functions, newer):
            decided[function.name].hook = note
            _named(function, note[1:])

    for twin in twins:
        base = decided[bases[twin.name]]
        # The headers may give its parameters other names.
        decided[twin.name] = replace(base, function=replace(base.function, name=twin.name), twin_of=base.function.name)

    names = sorted(decided)
    slots = [name for name in names if not re.fullmatch(spec.get("unexported", ""), name)]
    if "dispatch_table" in spec:
        slots = [slot.name for slot in headers.structs[spec["dispatch_table"]]]
    variants = variants_of(names, headers.typedefs, spec["variants"]) if "variants" in spec else []
    statuses = headers.enumerators.get(spec.get("status_type", ""), [])
    tables, links = (tables_of(headers, spec), links_of(headers, spec)) if "oldest_slots" in spec else ([], [])
    entry_points = [decided[name] for name in names]
    others = [name for pattern in spec.get("other_names", []) for name in _alternatives(pattern) if name not in decided]
    return Api(spec["api"], spec["header"], spec.get("error_parameter", ""), spec["handles"], entry_points,
               spec["messages"], slots, variants, statuses, tables, links, spec.get("before_route", []), others,
               spec.get("enqueues", []), spec.get("gate", False), headers.structs)
