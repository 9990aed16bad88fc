"""Times engines beside torch.compile on a GPU, and beside ONNX Runtime on the CPU.

Both sides are checked against transformers, and then timed alike and in turns: host to host, with
the inputs on the device. Results join those in the JSON file, so rows can be run a few at a time.
A peer takes minutes to compile, so with --together each row has a process: they compile side by
side, and once all are done, they are timed one at a time.
"""

import argparse
import fnmatch
import functools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peers
import torch

import opweld

Run = Callable[[], object]
Inputs = dict[str, torch.Tensor]
Check = Callable[[Any, float], float]
MODES = {"torch.compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}


@dataclass(frozen=True)
class Row:
    model: str
    shape: tuple[int, ...]
    #: "ragged", "fp8" or "cpu".
    variant: str = ""
    #: The shapes that engines are tuned for, if not `shape`.
    optima: tuple[tuple[int, ...], ...] = ()

    def name(self, optimum: tuple[int, ...] | None = None) -> str:
        tuned = f"tuned at {'x'.join(map(str, optimum))}" if optimum and self.optima else ""
        return " ".join(
            filter(None, [self.model, "x".join(map(str, self.shape)), self.variant, tuned])
        )


TUNED = ((1, 128), (64, 128))
ROWS = [
    *(Row(model, shape) for shape in TUNED for model in ("MiniLM-L6", "BERT-base")),
    *(Row("BERT-base", (64, 128), variant) for variant in ("ragged", "fp8")),
    *(Row(model, (batch,)) for model in ("ResNet-50", "ViT-base") for batch in (1, 64)),
    *(
        Row(model, shape, optima=TUNED)
        for model in ("MiniLM-L6", "BERT-base")
        for shape in [(3, 77), (17, 300)]
    ),
    *(Row("MiniLM-L6", (batch, 128), "cpu") for batch in (1, 8)),
    *(Row("ResNet-50", (batch,), "cpu") for batch in (1, 8)),
]


@functools.cache
def made_up(shape: tuple[int, ...], is_ragged: bool, device: str, seed: int = 0) -> Inputs:
    torch.manual_seed(seed)
    if len(shape) == 1:
        return {"pixel_values": torch.randn(*shape, 3, 224, 224).to(device)}
    ids = torch.randint(30000, shape)
    lengths = torch.randint(16 if is_ragged else shape[1], shape[1] + 1, (shape[0], 1))
    mask = (torch.arange(shape[1]) < lengths).long()
    inputs = {"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": mask}
    return {name: x.to(device) for name, x in inputs.items()}


def medians(runs: dict[str, Run], pause: float = 0) -> dict[str, float]:
    """In microseconds, over ten turns each. The first fifth of a turn only warms up."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(10):
        for name, run in runs.items():
            time.sleep(pause)
            turn: list[float] = []
            while len(turn) < 5 or (len(turn) < 200 and sum(turn) < 0.15):
                start = time.perf_counter()
                run()
                turn.append(time.perf_counter() - start)
            times[name] += turn[len(turn) // 5 :]
    return {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}


class Bench:
    """Builds and times within `alone()`, which gives it the machine to itself."""

    def __init__(
        self,
        scratch: Path,
        modes: list[str],
        alone: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        torch.backends.cudnn.allow_tf32 = False
        self.scratch, self.modes, self.alone = scratch, modes, alone
        self.models: dict[str, Any] = {}
        self.peers: dict[Any, tuple[Run, torch.Tensor]] = {}

    def engine(self, row: Row, optimum: tuple[int, ...], device: str) -> opweld.Engine:
        options: dict[str, Any] = {"device": device, "skip_padding": row.variant == "ragged"}
        options["precision"] = "fp32" if device == "cpu" else "fp16"
        if len(optimum) == 2:
            options["shapes"] = {"input_ids": ((1, 1), optimum, (64, 512))}
        else:
            options["shapes"] = {"pixel_values": [(n, 3, 224, 224) for n in (1, *optimum, 64)]}
        if row.variant == "fp8":
            options |= {"precision": "fp8", "calibration": made_up(row.shape, False, "cpu", seed=1)}
        return opweld.open_engine(self.scratch / row.model, **options)

    def checker(self, row: Row, inputs: Inputs, device: str) -> Check:
        if row.model not in self.models:
            self.models[row.model] = peers.save_model(row.model, self.scratch / row.model)
        seen = inputs["attention_mask"].bool() if "attention_mask" in inputs else ...
        expected = self.models[row.model].to(device)(**inputs)[0][seen]

        def check(found: Any, tolerance: float) -> float:
            error = float((torch.as_tensor(found)[seen] - expected).norm() / expected.norm())
            if not error < tolerance:
                raise SystemExit(f"a result for {row.name()} is off by {error:.1e}")
            return float(f"{error:.2g}")

        return check

    def peer(self, row: Row, inputs: Inputs, mode: str) -> tuple[Run, torch.Tensor]:
        """It gets fp16 images in its best layout, and a mask only if there is padding."""
        given = list(inputs.values())[: 3 if row.variant == "ragged" else 2]
        if "pixel_values" in inputs:
            given = [given[0].half().contiguous(memory_format=torch.channels_last)]
        key = row.model, row.shape, len(given), mode
        if key not in self.peers:
            replay, result = peers.compiled(
                self.models[row.model].config, self.scratch / row.model, given, MODES[mode]
            )
            wait = torch.cuda.current_stream().synchronize
            self.peers[key] = (lambda _=given: (replay(), wait())), result
        return self.peers[key]

    @torch.no_grad()
    def measure(self, row: Row) -> dict[str, Any]:
        device = "cpu" if row.variant == "cpu" else "cuda"
        inputs = made_up(row.shape, row.variant == "ragged", device)
        check = self.checker(row, inputs, device)
        runs = {}
        for mode in self.modes if device == "cuda" else []:
            runs[mode], result = self.peer(row, inputs, mode)
            runs[mode]()
            check(result, 1e-2)
        with self.alone():
            if device == "cpu":
                return self.on_cpu(row, inputs, check)
            return self.on_gpu(row, inputs, check, runs)

    def on_gpu(
        self, row: Row, inputs: Inputs, check: Check, runs: dict[str, Run]
    ) -> dict[str, Any]:
        rows = {}
        for optimum in row.optima or [row.shape]:
            engine = self.engine(row, optimum, "cuda")
            execution = engine.execution()
            execution.set_shapes(**{name: x.shape for name, x in inputs.items()})
            output = engine.outputs[0].name
            result = torch.empty(execution.output_shape(output), device="cuda")
            buffers = {name: opweld.as_tensor(x) for name, x in (inputs | {output: result}).items()}
            enqueue = functools.partial(execution.enqueue, buffers)
            enqueues = []
            for _ in range(50):
                start = time.perf_counter()
                enqueue()
                enqueues.append(time.perf_counter() - start)
                execution.synchronize()
            runs[row.name(optimum)] = lambda run=enqueue, wait=execution.synchronize: (
                run(),
                wait(),
            )
            rows[row.name(optimum)] = {
                "machine": f"{engine.device_name}, torch {torch.__version__}",
                "error": check(result, 0.14 if row.variant == "fp8" else 1e-2),
                "enqueue_us": round(statistics.median(enqueues) * 1e6, 1),
            }
        return with_times(rows, medians(runs))

    def on_cpu(self, row: Row, inputs: Inputs, check: Check) -> dict[str, Any]:
        import onnxruntime

        arrays = {name: x.numpy() for name, x in inputs.items()}
        engine = self.engine(row, row.shape, "cpu")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OPWELD_THREADS"])
        path = opweld.export_onnx(self.scratch / row.model, self.scratch / "model.onnx")[0]
        session = onnxruntime.InferenceSession(path, options)
        check(session.run(None, arrays)[0], 1e-4)
        threads = options.intra_op_num_threads
        facts = {
            "machine": f"{threads} threads, ONNX Runtime {onnxruntime.__version__}",
            "error": check(engine.run(**arrays)[engine.outputs[0].name], 1e-4),
        }
        runs = {
            row.name(): lambda: engine.run(**arrays),
            "ONNX Runtime": lambda: session.run(None, arrays),
        }
        # Each side's idle threads spin for a while.
        return with_times({row.name(): facts}, medians(runs, pause=0.2))


def with_times(rows: dict[str, Any], times: dict[str, float]) -> dict[str, Any]:
    theirs = {name: us for name, us in times.items() if name not in rows}
    for name, row in rows.items():
        row |= {"us": times[name], "peers_us": theirs}
        if "ONNX Runtime" in theirs or theirs.keys() == MODES.keys():
            row["speed_up"] = round(min(theirs.values()) / times[name], 2)
    return rows


def draw(results: dict[str, Any], path: Path) -> None:
    from matplotlib import pyplot

    rows = {name: row for name, row in results.items() if "speed_up" in row}
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "opweld"}
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.26 * len(rows)), layout="constrained")
    colours = [
        "#8a8f98" if "cpu" in name else "#8fb8de" if "tuned" in name else "#1f66a8" for name in rows
    ]
    bars = axes.barh(list(rows), [row["speed_up"] for row in rows.values()], color=colours)
    axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed-up over torch.compile (on the CPU, over ONNX Runtime)")
    figure.savefig(
        path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None
    )


def in_own_process(row: Row, modes: list[str], ready: Any, turn: Any) -> dict[str, Any]:
    def alone() -> Any:
        ready.wait()
        return turn

    peers.tune_holding(turn)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return Bench(Path(scratch), modes, alone).measure(row)
    finally:
        # Should this row fail before it is ready, the others must not wait for it.
        ready.abort()


def measure_together(rows: list[Row], modes: list[str]) -> Iterator[dict[str, Any]]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(rows), context) as pool:
        shared = manager.Barrier(len(rows)), manager.Lock()
        jobs = [pool.submit(in_own_process, row, modes, *shared) for row in rows]
        yield from (job.result() for job in as_completed(jobs))


def measure_in_turn(rows: list[Row], modes: list[str]) -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from map(Bench(Path(scratch), modes).measure, rows)


def chosen_rows(globs: list[str]) -> list[Row]:
    names = {row.name(): row for row in ROWS}
    for glob in globs:
        if not fnmatch.filter(names, glob):
            raise SystemExit(f"no row matches {glob}; they are {list(names)}")
    rows = dict.fromkeys(names[name] for glob in globs for name in fnmatch.filter(names, glob))
    possible = [row for row in rows if row.variant == "cpu" or torch.cuda.is_available()]
    if len(possible) < len(rows):
        print(f"{len(rows) - len(possible)} rows are left out, since they need a GPU")
    return possible


def main(arguments: argparse.Namespace) -> None:
    os.environ.setdefault("OPWELD_THREADS", str(len(os.sched_getaffinity(0))))
    results = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
    order = [row.name(optimum) for row in ROWS for optimum in row.optima or [None]]
    rows = chosen_rows(arguments.rows)
    measure = measure_together if arguments.together and rows else measure_in_turn
    for found in measure(rows, arguments.peers):
        print(json.dumps(found), flush=True)
        results |= found
        results = {name: results[name] for name in order if name in results}
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    if arguments.chart:
        draw(results, arguments.chart)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", default=["*"], help="globs, as 'BERT* 1x128'")
    parser.add_argument("--peers", nargs="*", default=list(MODES), choices=MODES)
    parser.add_argument("--together", action="store_true", help="it wants a core for each row")
    parser.add_argument("--json", type=Path, default=Path("speed.json"))
    parser.add_argument("--chart", type=Path, help="an SVG or PNG file to draw all the results in")
    main(parser.parse_args())
