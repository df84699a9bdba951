"""The generator, on a small API of its own."""

import subprocess
import sys

import pytest

from support.harness import SOURCE

HEADER = """
#include <stddef.h>
typedef struct _thing* thing;
int apiPoke(thing target, const void* bytes, size_t size);
int apiNew(int flags);
int apiDraw(void);
"""
SPEC = """
api = "toy"
header = "toy.h"
functions = "api.*"
error_parameter = "error"
handles = ["thing"]
manual = []
[local]
[messages]
[forms]
Call = []
[refused]
"*Draw" = "no screen"
[calls]
"""


def generate(directory, annotation):
    (directory / "toy.h").write_text(HEADER)
    (directory / "toy.toml").write_text(SPEC + annotation)
    command = [sys.executable, "-B", "-m", "generator", directory / "toy.toml", "--root", directory]
    return subprocess.run([*command, "--output", directory], cwd=SOURCE / "protocol", capture_output=True, text=True)


def test_the_wire_version_follows_the_code_and_not_its_comments(tmp_path):
    def version_of(text):
        (tmp_path / "layout.h").write_text(text)
        command = sys.executable, "-B", "-m", "generator.version", "1.0", tmp_path / "out", tmp_path / "layout.h"
        subprocess.run(command, cwd=SOURCE / "protocol", check=True)
        return (tmp_path / "out").read_text()

    plain = version_of("struct A { int x; };")
    assert version_of("// Why.\nstruct A {\n  int x; /* how */\n};") == plain
    assert version_of("struct A { long x; };") != plain


def test_the_wire_version_covers_the_generated_commands(tmp_path):
    descriptions = set()
    for annotation in ("", 'apiNew = { form = "Call" }', 'apiPoke = { form = "Call", bytes = "in[size]" }'):
        assert generate(tmp_path, annotation).returncode == 0
        descriptions.add((tmp_path / "wire.txt").read_text())
    assert len(descriptions) == 3


def test_one_annotation_makes_both_sides_and_every_other_function_is_refused_with_a_reason(tmp_path):
    assert generate(tmp_path, 'apiPoke = { form = "Call", bytes = "in[size]" }').stderr == ""
    assert (tmp_path / "coverage.tsv").read_text().splitlines() == [
        "apiDraw\trefused\tno screen", "apiNew\trefused\tit is newer than calrun's annotations", "apiPoke\tgenerated\t"]
    assert "call.put_array<std::byte>(bytes, size);" in (tmp_path / "entries.cpp").read_text()
    handlers = (tmp_path / "handlers.cpp").read_text()
    assert handlers.index("size = call.get_value<size_t>()") < handlers.index("bytes = call.get_array<std::byte>(size)")


@pytest.mark.parametrize(("annotation", "complaint"), [
    ('apiGone = { form = "Call" }', "apiGone matches no function"),
    ('apiPoke = { form = "Call" }', "the pointer bytes needs an annotation"),
    ('apiPoke = { form = "Call", byts = "in[size]" }', "no parameter byts"),
    ('apiNew = { form = "Call", flags = "out" }', "'out' does not suit int flags"),
    ('apiNew = { form = "Post" }', "the form must be one of Call"),
    ('apiNew = { form = "Call" }\n"apiN*" = { form = "Call" }', "annotated twice"),
])
def test_a_wrong_annotation_fails_the_build(tmp_path, annotation, complaint):
    result = generate(tmp_path, annotation)
    assert result.returncode == 1
    assert complaint in result.stderr
