"""Writes docs/reference from the headers' comments, the docstrings and `--help`.

Run it after a build. It stops at a public function, type or option that has no description.
"""

import argparse
import ast
import importlib
import itertools
import re
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTE = "<!-- scripts/reference.py writes this page. To change it, change the source. -->"


@dataclass
class Entry:
    """Names that share a description. Only plain data may have none."""

    names: list[str]
    doc: str
    members: list["Entry"] = field(default_factory=list)
    is_data: bool = False


def paragraphs(text: str) -> list[str]:
    """Each on one line, except that an indented one is code."""
    return [
        part if part.startswith("    ") else " ".join(part.split())
        for part in text.strip("\n").split("\n\n")
    ]


def bullets(entries: Iterable[Entry], indent: str = "") -> Iterator[str]:
    for is_bare, run in itertools.groupby(entries, lambda each: each.is_data and not each.doc):
        group = list(run)
        if is_bare:
            group = [Entry([name for each in group for name in each.names], "", is_data=True)]
        for entry in group:
            if not entry.doc and not entry.is_data:
                raise SystemExit(f"{entry.names[0]} needs a comment or a docstring")
            first, *rest = paragraphs(entry.doc)
            style = "**`{}`**" if entry.members else "`{}`"
            names = ", ".join(map(style.format, entry.names))
            yield f"{indent}- {names}: {first}" if first else f"{indent}- {names}"
            for part in rest:
                yield ""
                yield from (f"{indent}  {line}" for line in part.splitlines())
            yield from bullets(entry.members, indent + "  ")


def section(title: str, doc: str, entries: Iterable[Entry]) -> str:
    return "\n\n".join(filter(None, [f"## {title}", *paragraphs(doc), "\n".join(bullets(entries))]))


def page(title: str, introduction: str, sections: Iterable[str]) -> str:
    return "\n\n".join([f"# {title}", NOTE, introduction, *sections]) + "\n"


# C and C++. This relies on the layout that clang-format gives the headers.

# Forward declarations, specialisations, and constructors and the like that do the usual thing.
UNLISTED = re.compile(
    r"(class|struct) \w+;|template <>|using (enum|[\w:]+;)|.* = (default|delete);"
    r"|~|\w+\(\w+&&\)|.*operator=\("
)
OPENS_TYPE = re.compile(r"(template <.*> )?(typedef )?(class|struct|enum) [^(]*\{")
NOT_A_DECLARATION = re.compile(r'$|#(?!define \w+[ (])|namespace|extern "C"|\}|\w+:$')


def take_comment(lines: list[str]) -> str:
    """Removes the comment at the start of `lines`, and returns its text."""
    if lines[0].lstrip().startswith("/*"):
        count = 1 + next(i for i, line in enumerate(lines) if line.endswith("*/"))
    else:
        count = next(i for i, line in enumerate(lines) if not line.lstrip().startswith("//"))
    taken = [lines.pop(0) for _ in range(count)]
    return "\n".join(re.sub(r"^ *(///?|/?\*) ?| ?\*/$", "", line) for line in taken)


def take_statement(lines: list[str], is_enum: bool) -> tuple[str, str]:
    """Removes a declaration, or the head of a type. Returns it, and the comment after it."""
    code = ""
    while True:
        line, *comment = re.split(r" ///<| /\* ", lines.pop(0), maxsplit=1)
        code = " ".join(f"{code} {line}".split())
        is_whole = code.count("{") == code.count("}") and code.endswith((";", "}"))
        is_macro = code.startswith("#define") and not line.endswith("\\")
        if is_enum or is_whole or is_macro or OPENS_TYPE.fullmatch(code):
            break
    while lines and lines[0].lstrip().startswith("///<"):
        comment.append(lines.pop(0).lstrip().removeprefix("///<"))
    return code, "".join(comment).removesuffix("*/").strip()


def signature(code: str) -> str:
    """Without the body, and without what only slows the reader."""
    for pattern, replacement in [
        (r"^(#define .*?\)) .*", r"\1"),
        (r"(\)|\) const) (: \w+[({]|\{).*", r"\1"),
        (r"const ([\w:<>, ()&]+?)& (\w+)(?=[,)]| =)", r"\1 \2"),
        (r"\b(explicit|inline|constexpr) |\[\[nodiscard]] |, std::less<>| : std::int32_t", ""),
        (r"std::|^typedef (?=struct.*\{)|/\*|\*/|(?<=\() |[;,{ ]+$", ""),
    ]:
        code = re.sub(pattern, replacement, code)
    return code


def take_declarations(lines: list[str], is_enum: bool = False) -> list[Entry]:
    """Reads up to the end of a type or file. A comment covers all up to the next blank line."""
    entries: list[Entry] = []
    doc, is_public = "", True
    while lines:
        line = lines[0].strip()
        if line.startswith(("//", "/*")):
            doc = take_comment(lines)
        elif re.fullmatch(r"\}( \w+)?;", line):
            lines.pop(0)
            break
        elif NOT_A_DECLARATION.match(line):
            is_public = line == "public:" if line.endswith(":") else is_public
            doc = ""
            lines.pop(0)
        else:
            code, own_doc = take_statement(lines, is_enum)
            is_type = bool(OPENS_TYPE.fullmatch(code))
            members = take_declarations(lines, code.startswith("enum")) if is_type else []
            if not is_public or UNLISTED.match(code):
                continue
            name = signature(code)
            is_data = not is_type and not re.match(r"[^=]*\w\(|.*operator|using|#", name)
            if doc and entries and entries[-1].doc is doc and not own_doc:
                entries[-1].names.append(name)
            else:
                entries.append(Entry([name], own_doc or doc, members, is_data))
            if is_enum or is_type:
                doc = ""
    return entries


def header_section(path: Path) -> str:
    lines = path.read_text().splitlines()
    return section(f"`opweld/{path.name}`", take_comment(lines), take_declarations(lines))


# Python. It is read as source, with the stub in place of the compiled module.

Definition = ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign


class Module:
    def __init__(self, name: str) -> None:
        base = ROOT / "python" / name.replace(".", "/")
        candidates = [base / "__init__.py", base.with_suffix(".py"), base.with_suffix(".pyi")]
        text = next(filter(Path.exists, candidates)).read_text()
        self.lines, self.tree = text.splitlines(), ast.parse(text)

    def find(self, name: str) -> tuple["Module", list[Definition]]:
        """Follows imports to a name's definitions, of which an overloaded function has several."""
        if name.startswith("_core."):
            return Module("opweld._core").find(name.removeprefix("_core."))
        for node in self.tree.body:
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("opweld."):
                for alias in node.names:
                    if (alias.asname or alias.name) == name:
                        return Module(str(node.module)).find(alias.name)
        return self, [node for node in definitions(self.tree.body) if name_of(node) == name]

    def comment_above(self, node: ast.stmt) -> str:
        above = (line.strip() for line in reversed(self.lines[: node.lineno - 1]))
        comment = list(itertools.takewhile(lambda line: line.startswith("#:"), above))
        return " ".join(line[2:] for line in reversed(comment))

    def entry(self, name: str, nodes: list[Definition]) -> Entry:
        overloads = [each for each in nodes if isinstance(each, ast.FunctionDef)]
        node = next(filter(ast.get_docstring, overloads), nodes[0])
        if isinstance(node, ast.ClassDef):
            return self.class_entry(node)
        if not isinstance(node, ast.FunctionDef):
            kind = ast.unparse(node.annotation) if isinstance(node, ast.AnnAssign) else "Any"
            is_alias = node in self.tree.body and isinstance(node.value, ast.Attribute)
            alias = f"`{ast.unparse(node.value)}`" if is_alias and node.value else ""
            return Entry([typed(name, kind)], self.comment_above(node) or alias, is_data=True)
        doc = ast.get_docstring(node) or ""
        result = ast.unparse(node.returns) if node.returns and len(nodes) == 1 else "Any"
        if "property" in map(ast.unparse, node.decorator_list):
            return Entry([typed(name, result)], doc, is_data=True)
        return Entry([typed(f"{name}({parameters(node)})", result, " -> ")], doc)

    def class_entry(self, node: ast.ClassDef) -> Entry:
        title, members = f"class {node.name}", []
        body = definitions(node.body)
        for method in body:
            if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                # A class that wraps a compiled object is made by opweld, not by its user.
                if title == f"class {node.name}" and not parameters(method).startswith("core"):
                    title += f"({parameters(method)})"
                members += [
                    self.entry(*pair) for pair in by_name(definitions(method.body), "self.")
                ]
        members += [self.entry(*pair) for pair in by_name(body)]
        doc = ast.get_docstring(node) or ""
        for base in map(ast.unparse, node.bases):
            module, found = self.find(base)
            if found and base.startswith("_") and isinstance(found[0], ast.ClassDef):
                own = {member.names[0] for member in members}
                inherited = module.class_entry(found[0]).members
                members += [member for member in inherited if member.names[0] not in own]
            elif found:
                doc += f" A subclass of `{base}`."
        return Entry([title], doc, members)


def definitions(body: list[ast.stmt]) -> list[Definition]:
    return [node for node in body if isinstance(node, Definition)]


def name_of(node: Definition) -> str:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    return ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])


def by_name(nodes: list[Definition], prefix: str = "") -> Iterable[tuple[str, list[Definition]]]:
    """The public ones. A special method counts if it is `__getitem__` and has a docstring."""
    found: dict[str, list[Definition]] = {}
    for node in nodes:
        is_described = isinstance(node, ast.FunctionDef) and bool(ast.get_docstring(node))
        for target in name_of(node).strip("()").split(", "):
            name = target.removeprefix(prefix)
            is_public = not name.startswith("_") or (name == "__getitem__" and is_described)
            if target.startswith(prefix) and is_public:
                found.setdefault(name, []).append(node)
    return found.items()


def parameters(function: ast.FunctionDef) -> str:
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, /)?(, |$)", "", ast.unparse(function.args))


def typed(name: str, kind: str, separator: str = ": ") -> str:
    kind = re.sub(r"'|\b(_core|collections\.abc)\.", "", kind)
    return name if kind in ("Any", "None") else name + separator + kind


def module_section(name: str) -> str:
    module = Module(name)
    [exported] = module.find("__all__")[1]
    assert isinstance(exported, ast.Assign)
    entries: list[Entry] = []
    for public in ast.literal_eval(exported.value):
        home, nodes = module.find(public)
        entry = home.entry(public, nodes)
        twin = next((each for each in entries if entry.doc and each.doc == entry.doc), None)
        if twin:
            twin.names += entry.names
        else:
            entries.append(entry)
    entries.sort(key=lambda each: (each.names[0].startswith("class "), each.is_data))
    return section(f"`{name}`", ast.get_docstring(module.tree) or "", entries)


def options_section() -> str:
    module, nodes = Module("opweld._options").find("Options")
    options = module.entry("Options", nodes)
    return section("Engine options", options.doc, options.members)


# Commands.


def help_of(*words: str) -> tuple[str, str, dict[str, str]]:
    """A command's summary, its usage, and the description of each argument or subcommand."""
    text = subprocess.check_output([ROOT / "build/opweld", *words, "--help"], text=True)
    summary, usage, rest = re.split(r"\nUsage: (.*)", text)
    rows = {}
    for name, kind, doc in re.findall(
        r"^  (\S+)((?: TEXT| \.\.\.| REQUIRED)*)\s+(.*)", rest, re.MULTILINE
    ):
        value = " VALUE" if "TEXT" in kind and name.startswith("-") else ""
        label = name.replace(",", ", ") + value + (" ..." if "..." in kind else "")
        rows[label] = doc + (" (required)" if "REQUIRED" in kind and value else "")
    del rows["-h, --help"]
    return summary.strip(), usage, rows


def table(rows: dict[str, str]) -> str:
    if missing := [name for name, doc in rows.items() if not doc]:
        raise SystemExit(f"{missing[0]} needs a help text")
    lines = [f"| `{name}` | {escaped(doc)} |" for name, doc in rows.items()]
    return "\n".join(["| Argument | Meaning |", "| --- | --- |", *lines])


def escaped(text: str) -> str:
    return re.sub(r"([|<*])", r"\\\1", text)


def command_sections() -> Iterator[str]:
    commands = {name: help_of(name) for name in help_of()[2] if not name.startswith("-")}
    on_models = [name for name, (_, usage, _) in commands.items() if usage.endswith(" MODEL")]
    shared = {
        name: doc
        for name, doc in commands[on_models[0]][2].items()
        if all(commands[other][2].get(name) == doc for other in on_models) and name != "--json"
    }
    for name, (summary, usage, rows) in commands.items():
        own = {key: doc for key, doc in rows.items() if key != "--json"}
        if name in on_models:
            own = {key: doc for key, doc in own.items() if key not in shared}
            summary += ". It takes the [model options](#model-options) too"
        yield f"## `opweld {name}`\n\n`{usage}`\n\n{summary}.\n\n{table(own)}"
    takers = ", ".join(f"`{name}`" for name in on_models)
    yield f"## Model options\n\nThese commands take them: {takers}.\n\n{table(shared)}"
    for module in ("opweld.build", "opweld.check"):
        parser: argparse.ArgumentParser = importlib.import_module(module)._parser()
        rows = {label_of(each): (each.help or "") % vars(each) for each in parser._actions[1:]}
        yield f"## `{parser.prog}`\n\n{parser.description}\n\n{table(rows)}"


def label_of(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or "VALUE")
    repeats = action.nargs == "+" or isinstance(action, argparse._AppendAction)
    return " ".join(filter(None, [", ".join(action.option_strings), value, "..." * repeats]))


def pages() -> dict[str, str]:
    headers = sorted((ROOT / "include/opweld").iterdir())
    modules = ["opweld.plugin", "opweld.torch", "opweld.jax", "opweld.tensorrt"]
    return {
        "python.md": page(
            "Python reference",
            "`Array` is any array with DLPack or `__cuda_array_interface__`, such as NumPy's, "
            "PyTorch's or JAX's. [Built-in operators](../builtins.md) lists `opweld.ops`.",
            [module_section("opweld"), options_section(), *map(module_section, modules)],
        ),
        "cpp.md": page(
            "C++ reference",
            "Everything is in the namespace `opweld`. A program includes `opweld/opweld.hpp`, and"
            " a pack `opweld/declaration.hpp`. The signatures here leave out `std::`, and show a "
            "parameter `const T& x` as `T x`.",
            (header_section(path) for path in headers if path.suffix == ".hpp"),
        ),
        "c.md": page(
            "C reference",
            "[Serving](../serving.md) shows the C API in use.",
            (header_section(path) for path in headers if path.suffix == ".h"),
        ),
        "commands.md": page(
            "Command reference",
            "Every `opweld` command takes `--help`, and `--json`, which prints the result as one "
            "JSON object. `opweld --version` prints the version. An argument with `...` may be "
            "repeated. The exit status is 0 for success, 1 for a refusal or a failed check, and 2"
            " for wrong usage.",
            command_sections(),
        ),
    }


if __name__ == "__main__":
    for file, content in pages().items():
        (ROOT / "docs/reference" / file).write_text(content)
