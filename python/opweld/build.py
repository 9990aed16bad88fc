"""`python -m opweld.build ops.py -o libops.so`: a pack of operators declared in Python."""

import argparse
import ast
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from opweld import _core
from opweld._core import Error
from opweld.plugin._freezing import freeze
from opweld.plugin._registry import Plugin, all_plugins, freeze_for

__all__ = ["main"]

_PACKAGE = Path(__file__).parent


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m opweld.build",
        description="Builds a pack of the operators that Python files declare. It needs no GPU.",
    )
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE.py")
    add("-o", "--output", required=True, type=Path, metavar="LIB.so")
    add(
        "--case",
        action="append",
        default=[],
        help="""as 'my::scale(x="f16|f32[?,1:4096]", mode="fast")'""",
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="NAMESPACE[::NAME]",
        help="leave out the other operators",
    )
    add(
        "--architectures",
        type=_architectures,
        default="80,86,89,90,100,120",
        help="default: %(default)s",
    )
    add(
        "--hosts",
        type=lambda text: text.split(","),
        default=[],
        help="as HOSTS of opweld_add_pack, with commas",
    )
    return parser


def _architectures(text: str) -> list[int]:
    parts = [part.strip().removeprefix("sm_") for part in text.split(",")]
    if not all(part.isdigit() and 75 <= int(part) <= 999 for part in parts):
        raise argparse.ArgumentTypeError(
            f"{text} is not a list of architectures from 75 on, as 80,90,120"
        )
    return sorted(set(map(int, parts)))


def _run(file: Path) -> None:
    """As a module, which the other files may import."""
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if not file.is_file() or spec is None or spec.loader is None:
        raise Error(f"{file} is not a Python file")
    sys.path.insert(0, str(file.resolve().parent))
    earlier = getattr(sys.modules.get(file.stem), "__file__", None)
    if earlier is None or not file.samefile(earlier):
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(file.stem, module)
        spec.loader.exec_module(module)


def _state_case(text: str) -> None:
    try:
        plugin_id, bracket, rest = text.partition("(")
        call = ast.parse("f" + bracket + rest, mode="eval").body
        if not isinstance(call, ast.Call) or call.args:
            raise ValueError
        arguments = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    except (SyntaxError, ValueError):
        raise Error(f"""--case takes 'my::scale(x="f16[?,?]", factor=2)', not {text}""") from None
    freeze_for(plugin_id.strip(), **arguments)


def _chosen(only: Sequence[str]) -> tuple[str, list[Plugin]]:
    def names_of(plugin: Plugin) -> set[str]:
        return {plugin.plugin_id, plugin.plugin_id.partition("::")[0]}

    known = all_plugins()
    if unknown := set(only).difference(*map(names_of, known)):
        raise Error(f"the files declare no {min(unknown)}")
    plugins = [each for each in known if not only or names_of(each) & set(only)]
    spaces = sorted({each.plugin_id.partition("::")[0] for each in plugins})
    if not spaces:
        raise Error("the files declare no operator with opweld.plugin.register")
    if len(spaces) > 1:
        raise Error(
            f"a pack has one namespace, but the files have {', '.join(spaces)}; choose with --only"
        )
    return spaces[0], plugins


def _bundle(plugins: Sequence[Plugin], architectures: Sequence[int]) -> bytes:
    # Freezing imports Triton too, but only an operator's own code imports its compiler.
    has_used_triton = "triton" in sys.modules
    operators = []
    for plugin in plugins:
        schema, cases = freeze(plugin, architectures)
        operators.append(
            (schema, [(each.inputs, each.fixed, each.signature, each.ways) for each in cases])
        )
        for each in cases:
            parts = [
                *map(repr, each.inputs),
                *(f"{name}={value!r}" for name, value in each.fixed.items()),
                *(f"any {name}" for name in each.free),
            ]
            print(f"{plugin.plugin_id}({', '.join(parts)})", file=sys.stderr)
    has_used_triton |= "triton.compiler.code_generator" in sys.modules
    return _core.freeze(operators, sys.modules["triton"].__version__ if has_used_triton else "")


def _link(space: str, bundle: bytes, hosts: Sequence[str], output: Path) -> None:
    cmake = shutil.which("cmake")
    if cmake is None:
        raise Error("linking a pack needs CMake and a C++ compiler; apt install cmake g++")
    # Beside the output, so that the pack appears there whole or not at all.
    with tempfile.TemporaryDirectory(prefix=".opweld-", dir=output.parent) as name:
        folder = Path(name).resolve()
        (folder / "frozen.bundle").write_bytes(bundle)
        package = _PACKAGE / "lib/cmake/opweld"
        settings = {
            "opweld_DIR": package,
            "NAMESPACE": space,
            "HOSTS": ";".join(hosts),
            "CMAKE_BUILD_TYPE": "Release",
        }
        configure = [
            "-S",
            package / "frozen",
            "-B",
            folder,
            *(f"-D{key}={value}" for key, value in settings.items()),
        ]
        for arguments in (configure, ["--build", folder, "--parallel", os.cpu_count() or 1]):
            result = subprocess.run([cmake, *map(str, arguments)], capture_output=True, text=True)
            if result.returncode != 0:
                raise Error(f"the pack could not be linked:\n{result.stdout}{result.stderr}")
            for line in re.findall("its hosts are .*", result.stdout):
                print(line, file=sys.stderr)
        (folder / "libfrozen.so").replace(output)


def _refuse_input(output: Path, files: Sequence[Path]) -> None:
    """The inputs are the files, and whatever they imported."""
    imported = [
        vars(module).get("__file__")
        for module in list(sys.modules.values())
        if hasattr(module, "__dict__")
    ]
    for file in [*files, *(Path(name) for name in imported if isinstance(name, str))]:
        if output.exists() and file.exists() and output.samefile(file):
            raise Error(f"cannot write {output}: it is the input {file} too; give another name")


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        if options.output.is_dir() or not options.output.parent.is_dir():
            raise Error(f"cannot write {options.output}: it must be a file in a folder that exists")
        for file in options.files:
            _run(file)
        for text in options.case:
            _state_case(text)
        space, plugins = _chosen(options.only)
        bundle = _bundle(plugins, options.architectures)
        _refuse_input(options.output, options.files)
        _link(space, bundle, options.hosts, options.output)
    except Error as error:
        sys.exit(f"opweld.build: {error}")
    print(f"wrote {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
