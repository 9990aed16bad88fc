"""`python -m opweld.check ops.py`: `opweld check`, for operators declared in Python."""

import argparse
import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from opweld._core import Error
from opweld.plugin._checking import check_plugins
from opweld.plugin._files import declared_in

__all__ = ["main"]

_PROGRAM = "python -m opweld.check"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        _PROGRAM,
        description="Runs each tactic of the operators that Python files declare on their "
        "examples, and compares it with their references.",
    )
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE.py", help="files that declare operators")
    add("--pack", metavar="LIB.so", help="check the operators in this frozen pack instead")
    add("--device", default="auto", help="auto, cpu or cuda[:N]")
    add("--seed", type=int, default=0, help="the seed of the random inputs (default: 0)")
    add("--only", default="", help="only the cases with this prefix, as my::rms_norm/aot_impl")
    add("--json", action="store_true", help="print the result as one JSON object")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    words = [*map(str, options.files), *(["--pack", options.pack] if options.pack else [])]
    try:
        report = check_plugins(
            declared_in(options.files),
            options.pack,
            device=options.device,
            seed=options.seed,
            only=options.only,
            command=f"{_PROGRAM} {shlex.join(words)}",
        )
    except Error as error:
        if options.json:
            print(json.dumps({"error": str(error)}))
        sys.exit(f"opweld.check: {error}")
    print(json.dumps(report.json) if options.json else report.text.rstrip("\n"))
    if not report:
        sys.exit(1)


if __name__ == "__main__":
    main()
