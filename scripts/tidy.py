"""Runs clang-tidy on the build's sources, except those that passed before with the same inputs."""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "opweld-tidy"
TIDY = "clang-tidy-14"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def sources_of(entry: dict[str, str]) -> list[Path]:
    """The files of a folder that is compiled as one, or else the one file."""
    file = Path(entry["file"])
    if file.parent.name != "Unity":
        return [file]
    return list(map(Path, re.findall(r'#include "(.+)"', file.read_text())))


def findings(sources: list[Path], flags: list[str], folder: str) -> str:
    """The sources are joined rather than included, since some checks skip included files."""
    places = [(file, n + 1) for file in sources for n in range(len(file.read_text().splitlines()))]
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=BUILD) as joined:
        joined.write("".join(file.read_text() for file in sources))
        joined.flush()
        flags = [*flags, f"-iquote{sources[0].parent}", "-Wno-unknown-warning-option"]
        command = [TIDY, "--quiet", joined.name, "--", *flags]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    return re.sub(
        re.escape(joined.name) + r":(\d+)",
        lambda place: "{}:{}".format(*places[int(place[1]) - 1]),
        result.stdout or result.stderr,
    )


def passes(entry: dict[str, str]) -> bool:
    words = shlex.split(entry["command"])
    target = words[words.index("-o") + 1]
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps", target], text=True)
    included = [BUILD / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    sources = sources_of(entry)
    key = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", *sources, *included]:
        key.update(b"" if path.parent.name == "Unity" else digest(path))
    stamp = PASSED / key.hexdigest()
    if stamp.exists():
        return True
    # Only this entry's flags, though a file may be compiled several ways.
    flags = [word for word in words[1:] if word not in ("-o", target, "-c", entry["file"])]
    if found := findings(sources, flags, entry["directory"]):
        print(found, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    tracked = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    ours = {str(ROOT / line) for line in tracked.splitlines()}
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    entries = {entry["file"]: entry for entry in commands if str(sources_of(entry)[0]) in ours}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, entries.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
