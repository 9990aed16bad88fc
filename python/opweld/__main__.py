"""Starts the `opweld` program that a wheel carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "opweld"
    if not program.exists():
        sys.exit(f"opweld: {program} is missing; in a checkout, run build/opweld")
    os.execv(program, ["opweld", *sys.argv[1:]])


if __name__ == "__main__":
    main()
