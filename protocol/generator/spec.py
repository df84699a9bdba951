"""Joins an annotation file to the headers, and so decides the fate of every entry point."""

import re
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from typing import Any

from .headers import Function, GeneratorError, Headers, Parameter

_CALL_KEYS = {"form", "wrapped", "with"}
_ARRAY = re.compile(r"(in|out)(?:\[(.+)\])?")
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


@dataclass
class EntryPoint:
    function: Function
    fate: Fate
    detail: str = ""
    """The helper of a local entry point, or the reason for a refusal."""
    form: str = ""
    form_argument: str | None = None
    taken: list[Parameter] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)


@dataclass(frozen=True)
class Api:
    name: str
    header: str
    error_parameter: str
    handles: list[str]
    entry_points: list[EntryPoint]
    messages: dict[str, str]
    dispatch_slots: list[str]


def _alternatives(pattern: str) -> list[str]:
    """Expands {a,b} as a shell does."""
    braces = re.search(r"\{([^{}]*)\}", pattern)
    if braces is None:
        return [pattern]
    before, after = pattern[: braces.start()], pattern[braces.end():]
    return [whole for choice in braces[1].split(",") for whole in _alternatives(before + choice + after)]


def _matching(pattern: str, functions: dict[str, Function]) -> list[Function]:
    found: list[Function] = []
    for alternative in _alternatives(pattern):
        matches = [function for name, function in functions.items() if fnmatchcase(name, alternative)]
        if not matches:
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
        if parameter.pointee not in handles:
            element = "std::byte" if parameter.pointee == "void" else parameter.pointee
            return Field(parameter.name, "array" if direction == "in" else "output", element, length)
        if direction == "in":
            return Field(parameter.name, "handles", parameter.pointee, length)
    raise GeneratorError(f"{function.name}: '{note}' does not suit {parameter.declaration}")


def _generated(function: Function, notes: dict[str, Any], spec: dict[str, Any]) -> EntryPoint:
    form = notes.get("form", "")
    if form not in spec["forms"]:
        raise GeneratorError(f"{function.name}: the form must be one of {', '.join(spec['forms'])}")
    parameters = {parameter.name: parameter for parameter in function.parameters}
    for name in [*spec["forms"][form], *(notes.keys() - _CALL_KEYS)]:
        if name not in parameters:
            raise GeneratorError(f"{function.name} has no parameter {name}")
    taken = [parameters.pop(name) for name in spec["forms"][form]]
    fields = [_field(function, parameter, notes.get(name), spec["handles"]) for name, parameter in parameters.items()]
    # Lengths go first, so that the worker can check each array against its length.
    fields.sort(key=lambda wire_field: wire_field.length is not None)
    fate = Fate.WRAPPED if notes.get("wrapped") else Fate.GENERATED
    return EntryPoint(function, fate, form=form, form_argument=notes.get("with"), taken=taken, fields=fields)


def annotate(spec: dict[str, Any], headers: Headers) -> Api:
    functions = {name: function for name, function in headers.functions.items() if fnmatchcase(name, spec["functions"])}
    decided: dict[str, EntryPoint] = {}

    def decide(entry_point: EntryPoint) -> None:
        if decided.setdefault(entry_point.function.name, entry_point) is not entry_point:
            raise GeneratorError(f"{entry_point.function.name} is annotated twice")

    for pattern, notes in spec["calls"].items():
        for function in _matching(pattern, functions):
            decide(_generated(function, notes, spec))
    for pattern in spec["manual"]:
        for function in _matching(pattern, functions):
            decide(EntryPoint(function, Fate.MANUAL))
    for pattern, helper in spec["local"].items():
        for function in _matching(pattern, functions):
            decide(EntryPoint(function, Fate.LOCAL, helper))
    for pattern, reason in [*spec["refused"].items(), ("*", _NOT_ANNOTATED)]:
        for function in _matching(pattern, functions):
            decided.setdefault(function.name, EntryPoint(function, Fate.REFUSED, reason))

    entry_points = [decided[name] for name in sorted(decided)]
    slots = headers.struct_fields.get(spec.get("dispatch_table", ""), [])
    return Api(
        spec["api"], spec["header"], spec["error_parameter"], spec["handles"], entry_points, spec["messages"], slots
    )
