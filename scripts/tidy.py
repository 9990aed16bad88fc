"""Runs clang-tidy on the build's sources, except those that passed before with the same inputs."""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "opweld-tidy"
TIDY = "clang-tidy-14"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def passes(entry: dict[str, str]) -> bool:
    words = shlex.split(entry["command"])
    target = words[words.index("-o") + 1]
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps", target], text=True)
    included = [BUILD / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    key = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", Path(entry["file"]), *included]:
        key.update(digest(path))
    stamp = PASSED / key.hexdigest()
    if stamp.exists():
        return True
    # Only this entry's flags, though a file may be compiled several ways.
    flags = [word for word in words[1:] if word not in ("-o", target, "-c", entry["file"])]
    command = [TIDY, "--quiet", entry["file"], "--", *flags, "-Wno-unknown-warning-option"]
    result = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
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
    entries = {entry["file"]: entry for entry in commands if entry["file"] in ours}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, entries.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
