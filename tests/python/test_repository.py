"""The layers, and the docs' snippets."""

import re
import textwrap
from pathlib import Path

import pytest
from support import ROOT, command

LAYERS_SECTION = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
LAYERS = re.findall(r"^\| `(\w+)` \|", LAYERS_SECTION, re.MULTILINE)
PUBLIC_HEADERS = {
    "core": "dim dtype error small_float tensor view",
    "io": "weights",
    "device": "device",
    "operator": "attribute call declaration pack pack_abi signature struct tactic tensor_map",
    "codegen": "epilogue formula pointwise",
    "builtins": "builtins",
    "graph": "graph",
    "engine": "compare engine",
    "models": "model",
    "serving": "batcher",
    "tools": "compare_layers opweld verify",
    "c_api": "c_api",
}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def layer_of(path):
    """Of a header's name as it is included, or of a file's path from `src` or `include`."""
    folder = path.parts[0]
    if folder == "embedded":
        [source] = (ROOT / "src").rglob(path.stem)
        return layer_of(source.relative_to(ROOT / "src"))
    if folder != "opweld":
        return folder
    [layer] = (layer for layer, names in PUBLIC_HEADERS.items() if path.stem in names.split())
    return layer


def includes(path, pattern='"(.+?)"'):
    return re.findall(f"^#include {pattern}", path.read_text(), re.MULTILINE)


def test_a_layer_includes_only_those_before_it():
    layers = {
        file: layer_of(file.relative_to(root))
        for root in (ROOT / "src", ROOT / "include")
        for file in root.rglob("*")
        if file.suffix in (".cpp", ".hpp", ".h")
    }
    assert set(layers.values()) == set(LAYERS)
    upward = [
        (file.name, name)
        for file, layer in layers.items()
        for name in includes(file)
        if LAYERS.index(layer_of(Path(name))) > LAYERS.index(layer)
    ]
    assert upward == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    for header in ROOT.glob("include/opweld/*"):
        assert all(name.startswith("opweld/") for name in includes(header)), header
        standard = r"stdint\.h|dlpack/dlpack\.h" if header.suffix == ".h" else r"\w+"
        assert all(re.fullmatch(standard, name) for name in includes(header, "<(.+?)>")), header


def words(text):
    return " ".join(textwrap.dedent(text).split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_are_cut_from_code_that_runs(page):
    sources = [path for folder in ("examples", "tests") for path in (ROOT / folder).rglob("*.*")]
    code = words(
        " ".join(
            path.read_text()
            for path in sources
            if path.suffix in (".c", ".cpp", ".cu", ".py", ".txt")
        )
    )
    for snippet in re.findall(
        r"```(?:c|cpp|cuda|python|cmake)\n(.*?)```", page.read_text(), re.DOTALL
    ):
        assert words(snippet) in code


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((file, anchor))
    assert broken == []


def test_the_picture_of_the_layers_has_them_in_order():
    picture = (ROOT / "docs/layers.svg").read_text()
    assert re.findall(r'"monospace">(\w+)<', picture) == LAYERS


def test_the_tutorials_first_operator_is_under_30_lines():
    first = re.search(r"```cpp\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)[1]
    assert first == (ROOT / "examples/first_op/scale.cpp").read_text()
    assert len(first.splitlines()) < 30


def test_the_table_of_onnx_operators_is_the_importers_own():
    assert (ROOT / "docs/onnx.md").read_text().endswith(command("info", "--onnx")["operators"])
