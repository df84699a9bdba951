"""python3 -m generator: run by the build, once for each API."""

import argparse
import sys
from pathlib import Path

import jinja2

from .headers import Function, GeneratorError, read_headers
from .spec import Api, Fate, annotate

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def _declarations(function: Function) -> str:
    return ", ".join(parameter.declaration for parameter in function.parameters)


def _arguments(function: Function) -> str:
    return ", ".join(parameter.name for parameter in function.parameters)


def _camel_case(name: str) -> str:
    return name.title().replace("_", "")


def render(api: Api) -> dict[str, str]:
    """The text of each output file, by its name."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

    def error_target(function: Function) -> str:
        has_one = any(parameter.name == api.error_parameter for parameter in function.parameters)
        return api.error_parameter if has_one else "nullptr"

    templates.filters.update(
        declarations=_declarations, arguments=_arguments, camel_case=_camel_case, error_target=error_target
    )
    originals = [entry for entry in api.entry_points if entry.twin_of is None]
    context = {
        "api": api,
        "Fate": Fate,
        "originals": originals,
        "forwarded": [entry for entry in originals if entry.fate in (Fate.GENERATED, Fate.WRAPPED)],
        "exported": [entry for entry in api.entry_points if entry.function.name in api.dispatch_slots],
        "extensions": [entry for entry in originals
                       if entry.function.name not in api.dispatch_slots and entry.fate is not Fate.REFUSED],
    }
    names = templates.list_templates(extensions=["jinja"])
    return {name.removesuffix(".jinja"): templates.get_template(name).render(context) for name in names}


def main() -> int:
    parser = argparse.ArgumentParser(prog="generator")
    parser.add_argument("spec", type=Path)
    parser.add_argument("--root", type=Path, required=True, help="what the spec's header is relative to")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--compiler", default="cc")
    parser.add_argument("--include", action="append", default=[], help="a directory with the vendor's headers")
    options = parser.parse_args()
    try:
        spec = tomllib.loads(options.spec.read_text(encoding="utf-8"))
        files = render(annotate(spec, read_headers(options.root / spec["header"], options.compiler, options.include)))
    except (GeneratorError, tomllib.TOMLDecodeError) as error:
        print(f"{options.spec}: {error}", file=sys.stderr)
        return 1
    options.output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        path = options.output / name
        # An unchanged file keeps its time, so what includes it is not compiled again.
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
