"""The reference pages are those that the source gives."""

import re
import runpy

import pytest
from support import ROOT

from opweld import ops

SCRIPT = runpy.run_path(ROOT / "scripts/reference.py")


def test_the_pages_are_not_stale():
    found = {path.name: path.read_text() for path in (ROOT / "docs/reference").iterdir()}
    assert found == SCRIPT["pages"](), "run scripts/reference.py"


def listed(header):
    return list(SCRIPT["bullets"](SCRIPT["take_declarations"](header.splitlines())))


def test_a_comment_covers_the_public_declarations_under_it():
    header = """
        /// A box.
        class Box {
         public:
          /// Its sides.
          int width() const { return size_.x; }
          std::int64_t height(const Unit& unit,
                              int scale = 1) const;

          int depth = 0;  ///< In metres.

         private:
          int hidden() const;
        };
    """
    assert listed(header) == [
        "- **`class Box`**: A box.",
        "  - `int width() const`, `int64_t height(Unit unit, int scale = 1) const`: Its sides.",
        "  - `int depth = 0`: In metres.",
    ]


def test_a_public_function_with_no_comment_is_refused():
    with pytest.raises(SystemExit, match=r"void bare\(\) needs a comment"):
        listed("/// Described.\nvoid described();\n\nvoid bare();")


def test_the_public_headers_have_nothing_for_opwelds_own_use():
    for header in ROOT.glob("include/opweld/*"):
        assert "own use" not in header.read_text(), header
    assert re.findall(r"\w*State\b", (ROOT / "docs/reference/cpp.md").read_text()) == []


def test_the_tables_of_built_in_operators_have_the_registrys_names_and_parameters():
    paragraphs = (ROOT / "docs/builtins.md").read_text().split("\n\n")
    tables = "\n".join(each for each in paragraphs if each.startswith("| Operator | Result |"))
    cells = " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    documented = dict(re.findall(r"`(\w+)(?:\((.*?)\))?`", cells))
    assert sorted(documented) == dir(ops)
    for name, parameters in documented.items():
        signature = ops[name].__doc__.split(") ->")[0]
        declared = re.findall(r"(?:\(|, )\*?([a-z_]\w*)", signature)
        assert set(re.findall(r"(?:^|, )([a-z_]\w*)", parameters)) <= set(declared), name
