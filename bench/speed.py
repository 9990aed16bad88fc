"""Times engines beside torch.compile on a GPU, and beside ONNX Runtime on the CPU.

Results are checked first. Both sides are then timed alike and in turns: host to host, with the
inputs on the device. Results join those in the JSON file, so rows can be run a few at a time.
"""

import argparse
import fnmatch
import json
import os
import statistics
from pathlib import Path
from typing import Any

import imported
import layers
import own_models
import torch
from turns import Result, side_by_side


def speed_ups(results: dict[str, Result], glob: str = "*") -> dict[str, float]:
    return {
        name: us[peer] / us["opweld"]
        for name in fnmatch.filter(results, glob)
        for peer in ("torch.compile", "ONNX Runtime")
        if peer in (us := results[name].get("us", {}))
    }


def summarize(results: dict[str, Result]) -> None:
    models = speed_ups(results, "imported *")
    for title, is_single in [("batch 1", True), ("a large batch", False)]:
        if own := [x for name, x in models.items() if name.endswith(" 1") == is_single]:
            print(f"Imported, at {title}: a geometric mean of {statistics.geometric_mean(own):.2f}")
    print("The lowest speed-ups:")
    for name, ratio in sorted(speed_ups(results).items(), key=lambda row: row[1])[:10]:
        print(f"  {ratio:.2f} {name}")


def draw(results: dict[str, Result], path: Path) -> None:
    from matplotlib import pyplot

    rows = {
        name: x
        for name, x in speed_ups(results).items()
        if not name.startswith(("layer", "random"))
    }
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "opweld"}
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.22 * len(rows)), layout="constrained")
    colours = [
        "#8a8f98" if "CPU" in name else "#8fb8de" if "imported" in name else "#1f66a8"
        for name in rows
    ]
    bars = axes.barh(list(rows), list(rows.values()), color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speed-up over torch.compile (on the CPU, over ONNX Runtime)", size="medium")
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )


def batches(arguments: argparse.Namespace) -> list[tuple[dict[str, Any], int]]:
    """Rows that get ready together, the slowest first, and how many processes they may have."""
    has_peer, cores = not arguments.no_peer, len(os.sched_getaffinity(0))
    rows = imported.rows(has_peer, arguments.keep) | own_models.gpu_rows(has_peer)
    rows |= layers.rows(has_peer) | layers.random_rows(range(*arguments.seeds), has_peer)
    return [(rows if torch.cuda.is_available() else {}, cores), (own_models.cpu_rows(), 1)]


def main(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("OPWELD_THREADS", str(len(os.sched_getaffinity(0))))
    results = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
    groups = batches(arguments)
    names = [name for rows, _ in groups for name in rows]
    chosen = set()
    for glob in arguments.rows:
        if not (matches := fnmatch.filter(names, glob)):
            raise SystemExit(f"no row that can run here matches {glob}; they are {names}")
        chosen.update(matches)
    for rows, workers in groups:
        own = {name: row for name, row in rows.items() if name in chosen}
        for name, result in side_by_side(own, workers) if own else []:
            print(f"{name}: {result.get('failure', result)}", flush=True)
            results[name] = result
            arguments.json.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    summarize(results)
    if arguments.chart:
        draw(dict(sorted(results.items())), arguments.chart)
    if failed := [name for name in chosen if "failure" in results[name]]:
        raise SystemExit(f"these rows failed: {failed}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", default=["*"], help="globs, as 'BERT* 1x128'")
    parser.add_argument("--seeds", nargs=2, type=int, default=[0, 0], help="adds random layers")
    parser.add_argument("--no-peer", action="store_true", help="time only opweld on the GPU")
    parser.add_argument("--keep", type=Path, help="a folder for imported engines, to profile them")
    parser.add_argument("--json", type=Path, default=Path("speed.json"))
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw the models in")
    main(parser.parse_args())
