"""The layers, and the docs' snippets."""

import re
import textwrap

import pytest
from support import ROOT

from opweld import ops

LAYERS = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
PUBLIC_HEADERS = {
    "core": "dim dtype error small_float tensor view",
    "io": "weights",
    "device": "device",
    "op": "attribute call declaration pack pack_abi signature tactic",
    "pointwise": "pointwise",
    "ops": "builtins",
    "graph": "graph",
    "engine": "engine",
    "models": "model",
    "workflow": "compare opweld verify",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def layer_of(path):
    folder, name = path.parts[-2], path.name.split(".")[0]
    if path.parts[-3] == "hosts":
        return "hosts"
    if folder == "embedded":
        [source] = (ROOT / "src").glob(f"*/{path.stem}")
        return source.parent.name
    if folder != "opweld":
        return folder
    [layer] = (layer for layer, names in PUBLIC_HEADERS.items() if name in names.split())
    return layer


def includes(path, pattern='"(.+?)"'):
    return re.findall(f"^#include {pattern}", path.read_text(), re.MULTILINE)


def test_a_layer_includes_only_those_before_it():
    files = [*ROOT.glob("src/**/*.[ch]pp"), *ROOT.glob("include/opweld/*")]
    assert {layer_of(file) for file in files} == set(LAYERS)
    upward = [
        (file.name, name)
        for file in files
        for name in includes(file)
        if LAYERS.index(layer_of(ROOT / name)) > LAYERS.index(layer_of(file))
    ]
    assert upward == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    for header in ROOT.glob("include/opweld/*"):
        assert all(name.startswith("opweld/") for name in includes(header)), header
        assert all(re.fullmatch(r"\w+|stdint\.h", name) for name in includes(header, "<(.+?)>")), (
            header
        )


def words(text):
    return " ".join(textwrap.dedent(text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_are_cut_from_code_that_runs_and_links_resolve(page):
    sources = [path for folder in ("examples", "tests") for path in (ROOT / folder).rglob("*.*")]
    code = words(
        " ".join(
            path.read_text() for path in sources if path.suffix in (".cpp", ".cu", ".py", ".txt")
        )
    )
    for snippet in re.findall(
        r"```(?:cpp|cuda|python|cmake)\n(.*?)```", page.read_text(), re.DOTALL
    ):
        assert words(snippet) in code
    for link in re.findall(r"\[[^\]]+\]\((?!http)([\w./]+)[)#]", page.read_text()):
        assert (page.parent / link).exists()


def test_the_tutorials_first_operator_is_under_30_lines():
    first = re.search(r"```cpp\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[1]
    assert first == (ROOT / "examples/first_op/scale.cpp").read_text()
    assert len(first.splitlines()) < 30


def test_every_built_in_operator_is_documented():
    page = (ROOT / "docs/builtins.md").read_text()
    assert [name for name in dir(ops) if not re.search(f"`{name}[`(]", page)] == []
