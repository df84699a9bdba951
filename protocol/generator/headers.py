"""Reads the functions that a vendor's C headers declare."""

import copy
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pycparser import c_ast, c_generator, c_parser

# pycparser reads standard C. These stand in for the system's headers, which are full of compiler extensions.
_INTEGERS = [f"{sign}int{width}_t" for sign in ("", "u") for width in ("8", "16", "32", "64", "ptr")]
_STANDARD_HEADERS = {
    "stddef.h": "typedef int size_t; typedef int ptrdiff_t;",
    "stdint.h": "".join(f"typedef int {name};" for name in _INTEGERS),
    "stdlib.h": "#include <stddef.h>",
}
_WITHOUT_EXTENSIONS = ["-undef", "-nostdinc", "-D__attribute__(x)=", "-D__extension__=", "-D_Alignas(x)="]


class GeneratorError(Exception):
    """The headers or the annotations are at fault, and the message says how."""


@dataclass(frozen=True)
class Parameter:
    name: str
    declaration: str
    type: str
    pointee: str | None
    """What it points to, without qualifiers. None unless it is written as a pointer or an array."""


@dataclass(frozen=True)
class Function:
    name: str
    result: str
    parameters: tuple[Parameter, ...]


@dataclass(frozen=True)
class Headers:
    functions: dict[str, Function]
    structs: dict[str, list[Parameter]]
    """The fields of each structure, by its tag."""
    enumerators: dict[str, list[str]]
    typedefs: list[str]
    optional: set[tuple[str, str]]
    """Function and parameter, where the parameter's comment says that it may be null."""


def _spell(node: c_ast.Node, qualified: bool = True) -> str:
    """The type of a declarator, without its name."""
    node = copy.deepcopy(node)
    innermost = node
    while not isinstance(innermost, c_ast.TypeDecl):
        innermost = innermost.type
    innermost.declname = None
    if not qualified:
        innermost.quals = []
    return str(c_generator.CGenerator().visit(c_ast.Typename(None, [], None, node)))


def _parameter(node: c_ast.Decl) -> Parameter:
    points = isinstance(node.type, (c_ast.PtrDecl, c_ast.ArrayDecl))
    pointee = _spell(node.type.type, qualified=False) if points else None
    return Parameter(node.name, c_generator.CGenerator().visit(node), _spell(node.type), pointee)


def _function(node: c_ast.Decl) -> Function:
    declared = node.type.args.params if node.type.args else []
    parameters = tuple(_parameter(parameter) for parameter in declared if parameter.name)
    return Function(node.name, _spell(node.type.type), parameters)


def _fields(record: c_ast.Struct | c_ast.Union) -> list[Parameter]:
    """Those of anonymous unions too."""
    return [found for field in record.decls for found in ([_parameter(field)] if field.name else _fields(field.type))]


def _optional_parameters(commented: str) -> set[tuple[str, str]]:
    functions = re.findall(r"^(\w+)\(\n(.*?)^ +\);", commented, re.MULTILINE | re.DOTALL)
    return {(name, found) for name, body in functions for found in re.findall(r"(\w+),? +///<.*\[optional\]", body)}


def _preprocess(header: Path, compiler: str, include_directories: list[str], *flags: str) -> str:
    with tempfile.TemporaryDirectory() as stand_ins:
        for name, text in _STANDARD_HEADERS.items():
            Path(stand_ins, name).write_text(f"#pragma once\n{text}\n", encoding="utf-8")
        includes = [f"-I{directory}" for directory in (stand_ins, *include_directories)]
        command = [compiler, "-E", "-P", "-w", "-x", "c", *flags, *_WITHOUT_EXTENSIONS, *includes, str(header)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise GeneratorError(f"cannot preprocess {header}:\n{result.stderr}")
    return result.stdout


def read_headers(header: Path, compiler: str, include_directories: list[str]) -> Headers:
    tree = c_parser.CParser().parse(_preprocess(header, compiler, include_directories), str(header))
    headers = Headers({}, {}, {}, [], _optional_parameters(_preprocess(header, compiler, include_directories, "-C")))
    for node in tree.ext:
        if isinstance(node, c_ast.Decl) and isinstance(node.type, c_ast.FuncDecl):
            headers.functions[node.name] = _function(node)
        elif isinstance(node, c_ast.Typedef):
            headers.typedefs.append(node.name)
            defined = node.type.type
            if isinstance(defined, c_ast.Struct) and defined.decls:
                headers.structs[defined.name] = _fields(defined)
            elif isinstance(defined, c_ast.Enum) and defined.values:
                headers.enumerators[node.name] = [value.name for value in defined.values.enumerators]
    return headers
