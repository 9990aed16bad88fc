"""`python -m opweld.build ops.py -o libops.so`: a pack of operators declared in Python."""

import argparse
import ast
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from opweld._core import Error
from opweld.plugin._files import declared_in
from opweld.plugin._packing import ARCHITECTURES, building_pack
from opweld.plugin._registry import Plugin, freeze_for, with_gradients

__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m opweld.build",
        description="Builds a pack of the operators that Python files declare. It needs no GPU.",
    )
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE.py", help="files that declare operators")
    add("-o", "--output", required=True, type=Path, metavar="LIB.so", help="the pack to write")
    add(
        "--case",
        action="append",
        default=[],
        help="""a call to freeze, as 'my::scale(x="f16|f32[?,1:4096]", mode="fast")'""",
    )
    add(
        "--only",
        action="append",
        default=[],
        metavar="NAMESPACE[::NAME]",
        help="build only these operators and their gradients",
    )
    add(
        "--architectures",
        type=_architectures,
        default=",".join(map(str, ARCHITECTURES)),
        help="the GPU architectures to compile for (default: %(default)s)",
    )
    add(
        "--hosts",
        type=lambda text: text.split(","),
        default=[],
        help="the hosts to require, with commas, as HOSTS of opweld_add_pack",
    )
    return parser


def _architectures(text: str) -> list[int]:
    parts = [part.strip().removeprefix("sm_") for part in text.split(",")]
    if not all(part.isdigit() and 75 <= int(part) <= 999 for part in parts):
        raise argparse.ArgumentTypeError(
            f"{text} is not a list of architectures from 75 on, as 80,90,120"
        )
    return sorted(set(map(int, parts)))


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


def _chosen(known: Sequence[Plugin], only: Sequence[str]) -> list[Plugin]:
    def names_of(plugin: Plugin) -> set[str]:
        return {plugin.plugin_id, plugin.plugin_id.partition("::")[0]}

    if unknown := set(only).difference(*map(names_of, known)):
        raise Error(f"the files declare no {min(unknown)}")
    plugins = [each for each in known if not only or names_of(each) & set(only)]
    spaces = sorted({each.plugin_id.partition("::")[0] for each in plugins})
    if len(spaces) > 1:
        raise Error(
            f"a pack has one namespace, but the files have {', '.join(spaces)}; choose with --only"
        )
    return with_gradients(plugins)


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
        known = declared_in(options.files)
        for text in options.case:
            _state_case(text)
        settings = options.output, options.architectures, options.hosts
        with building_pack(
            _chosen(known, options.only), *settings, functools.partial(print, file=sys.stderr)
        ):
            _refuse_input(options.output, options.files)
    except Error as error:
        sys.exit(f"opweld.build: {error}")
    print(f"wrote {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
