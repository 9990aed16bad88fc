"""Times a batcher and plain `run` on single texts of 5 to 250 tokens, with random weights.

C++ callers are those of `opweld bench`. On a GPU the models are in fp16, and `run` is also timed
beside a replay. On the CPU, eight callers are timed beside ONNX Runtime.
"""

import argparse
import functools
import importlib
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import opweld

COMMAND = Path(__file__).parents[1] / "build/opweld"
OUTPUT = "sentence_embedding"
VOCABULARY = 30522
RANDOM = np.random.default_rng(0)
TEXTS = [RANDOM.integers(VOCABULARY, size=(1, n)) for n in RANDOM.permutation(range(5, 251))]
SIZES = {"MiniLM-L6": (384, 6), "BERT-base": (768, 12)}
Call = Callable[[np.ndarray], object]


@functools.cache
def saved_model(name: str, scratch: Path) -> opweld.Model:
    """A sentence-transformers folder. Importing transformers would take longer than a section."""
    width, layers = SIZES[name]
    folder = scratch / name
    shapes = {
        "embeddings.word_embeddings": (VOCABULARY, width),
        "embeddings.position_embeddings": (512, width),
        "embeddings.token_type_embeddings": (2, width),
        "embeddings.LayerNorm": (width,),
    }
    layer = {f"attention.self.{part}": (width, width) for part in ("query", "key", "value")} | {
        "attention.output.dense": (width, width),
        "attention.output.LayerNorm": (width,),
        "intermediate.dense": (4 * width, width),
        "output.dense": (width, 4 * width),
        "output.LayerNorm": (width,),
    }
    for i in range(layers):
        shapes |= {f"encoder.layer.{i}.{part}": shape for part, shape in layer.items()}
    weights = {}
    for part, shape in shapes.items():
        weights[f"{part}.weight"] = RANDOM.random(shape, "float32") * 0.07 + (
            len(shape) % 2 - 0.035
        )
        if not part.endswith("_embeddings"):
            weights[f"{part}.bias"] = RANDOM.random(shape[0], "float32") * 0.07 - 0.035
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "config.json": {
            "model_type": "bert",
            "hidden_size": width,
            "num_hidden_layers": layers,
            "intermediate_size": 4 * width,
        },
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    }
    (folder / "1_Pooling").mkdir(parents=True)
    for path, content in files.items():
        (folder / path).write_text(json.dumps(content))
    opweld.write_safetensors(folder / "model.safetensors", weights)
    return opweld.Model(folder)


def with_only(output: str, model: opweld.Model) -> Callable[[opweld.Graph], None]:
    return lambda graph: graph.output(output, model.define(graph)[output])


def report(name: str, **figures: float) -> None:
    text = ", ".join(
        f"{key} {value:,.{2 if 0 < value < 100 else 0}f}" for key, value in figures.items()
    )
    print(f"{name}: {text}", flush=True)


def report_load(name: str, latencies: list[float], seconds: float) -> None:
    p50, p99 = np.percentile(latencies, [50, 99]) * 1e6
    report(name, requests_per_second=len(latencies) / seconds, p50_us=p50, p99_us=p99)


def time_each(
    call: Callable[[Any], object], items: Iterable[Any], seconds: float = np.inf
) -> list[float]:
    times = []
    end = time.perf_counter() + seconds
    for item in items:
        if (start := time.perf_counter()) > end:
            break
        call(item)
        times.append(time.perf_counter() - start)
    return times


def on_threads(name: str, call: Call, threads: int, seconds: float) -> None:
    def caller(thread: int) -> list[float]:
        return time_each(call, itertools.cycle(TEXTS[30 * thread :] + TEXTS), seconds)

    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        latencies = [each for times in pool.map(caller, range(threads)) for each in times]
    report_load(name, latencies, time.perf_counter() - start)


class Serving:
    def __init__(self, scratch: Path, device: str, seconds: float, skip_padding: bool) -> None:
        self.scratch, self.device, self.seconds = scratch, device, seconds
        self.options: dict[str, Any] = {
            "device": device,
            "precision": "fp32" if device == "cpu" else "fp16",
        }
        self.model = saved_model("MiniLM-L6", scratch)
        self.engine = opweld.open_engine(
            with_only(OUTPUT, self.model),
            weights=self.model.weights,
            skip_padding=skip_padding,
            **self.options,
        )
        self.engine.save(scratch / "model.engine")
        self.batcher = opweld.Batcher(self.engine)
        if obstacle := self.batcher.batching_obstacle or self.batcher.padding_obstacle:
            raise SystemExit(f"texts are not joined: {obstacle}")
        futures = [self.batcher.submit(input_ids=ids) for ids in TEXTS[:64]]
        for ids, future in zip(TEXTS, futures, strict=False):
            error = opweld.compare(future.result()[OUTPUT], self.run(ids)).relative_l2
            if not error < (1e-4 if device == "cpu" else 1e-2):
                raise SystemExit(f"a batched result is off by {error:.1e}")

    def run(self, ids: np.ndarray) -> np.ndarray:
        return self.engine.run(input_ids=ids)[OUTPUT]

    def ask(self, ids: np.ndarray) -> np.ndarray:
        return self.batcher.submit(input_ids=ids).result()[OUTPUT]

    def from_cpp(self, name: str, *options: object) -> dict[str, Any]:
        arguments = [
            "bench",
            self.scratch / "model.engine",
            "--device",
            self.device,
            "--json",
            *options,
        ]
        found = json.loads(subprocess.check_output([COMMAND, *map(str, arguments)]))
        report(name, **{key: found[key] for key in ("requests_per_second", "p50_us", "p99_us")})
        return found

    def throughput(self) -> None:
        mixed = ["--lengths", "5:250", "--seconds", self.seconds]
        self.from_cpp("C++, 256 under way", *mixed, "--concurrency", 256)
        self.from_cpp("C++, 60,000 a second offered", *mixed, "--rate", 60_000)
        for is_warm in (False, True):
            under_way: deque[tuple[float, Any]] = deque()
            latencies, began = [], time.perf_counter()
            for ids in itertools.cycle(TEXTS):
                under_way.append((now := time.perf_counter(), self.batcher.submit(input_ids=ids)))
                if len(under_way) == 256:
                    start, future = under_way.popleft()
                    future.result()
                    latencies.append(time.perf_counter() - start)
                if now - began > self.seconds:
                    break
            if is_warm:
                report_load("Python, 256 under way", latencies, time.perf_counter() - began)
        under_way[-1][1].result()

    def lone(self) -> None:
        one = ["--concurrency", 1, "--at", "input_ids=1x128", "--seconds", self.seconds / 5]
        self.from_cpp("C++, alone in run", *one, "--unbatched")
        self.from_cpp("C++, alone in the batcher", *one)
        ids = RANDOM.integers(VOCABULARY, size=(1, 128))
        times: dict[Call, list[float]] = {self.run: [], self.ask: []}
        for call in [self.run, self.ask] * 5:
            times[call] += time_each(call, itertools.repeat(ids), self.seconds / 20)
        run, batched = (statistics.median(each) * 1e6 for each in times.values())
        report("Python, alone", run_us=run, batcher_us=batched)

    def threads(self) -> None:
        for threads in (1, 8):
            options = ["--lengths", "5:250", "--seconds", self.seconds, "--unbatched"]
            self.from_cpp(f"C++, run from {threads}", *options, "--concurrency", threads)
        if self.device != "cpu":
            on_threads("Python, run while graphs are recorded", self.run, 8, self.seconds)
        for threads in (1, 8):
            on_threads(f"Python, run from {threads}", self.run, threads, self.seconds)

    def million(self) -> None:
        """Short texts, so that it ends soon. Rare shapes take a while to get their CUDA graphs."""
        spoiled = ["--bad", 0.0005, "--cancel", 0.01, "--lengths", "5:24", "--concurrency", 256]
        counts = ["--requests", 10**6, "--warm-up", 30]
        found = self.from_cpp("C++, a million requests after a warm-up", *counts, *spoiled)
        ends = {key: found[key] for key in ("completed", "failed", "cancelled")}
        report(
            "Of those",
            **ends,
            lost=10**6 - sum(ends.values()),
            grown_kB=found["host_bytes_grown"] / 1e3,
        )

    def replay(self) -> None:
        """BERT-base's hidden states at each length, by `run` and by a replay."""
        import torch

        model = saved_model("BERT-base", self.scratch)
        engine = opweld.open_engine(
            with_only("last_hidden_state", model), weights=model.weights, **self.options
        )
        execution = engine.execution()

        def replay(buffers: dict[str, opweld.Tensor]) -> None:
            execution.enqueue(buffers)
            execution.synchronize()

        replays = []
        for ids in TEXTS:
            hidden = torch.empty(*ids.shape, 768, device=self.device)
            buffers = {
                "input_ids": opweld.as_tensor(ids).to(self.device),
                "last_hidden_state": opweld.as_tensor(hidden),
            }
            replays.append(min(time_each(replay, [buffers] * 4)))
        report("BERT-base, replayed", mean_us=np.mean(replays) * 1e6)
        for name, place in [
            ("NumPy", np.copy),
            ("PyTorch", lambda x: torch.tensor(x, device=self.device)),
        ]:
            # Every array is kept, so no input's address comes back.
            rounds = [[place(ids) for ids in TEXTS] for _ in range(4)]
            times = [time_each(lambda ids: engine.run(input_ids=ids), each) for each in rounds]
            first, warm = np.mean(times[0]), np.mean(times[2:])
            report(
                f"BERT-base, run on {name}",
                first_us=first * 1e6,
                mean_us=warm * 1e6,
                over_replay=warm / np.mean(replays),
            )

    def onnxruntime(self) -> None:
        import onnxruntime

        path = self.scratch / "model.onnx"
        opweld.export_onnx(with_only(OUTPUT, self.model), path, weights=self.model.weights)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OPWELD_THREADS"])
        session = onnxruntime.InferenceSession(path, options)

        def theirs(ids: np.ndarray) -> np.ndarray:
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            return session.run(None, inputs)[0]

        if not opweld.compare(theirs(TEXTS[0]), self.run(TEXTS[0])).relative_l2 < 1e-4:
            raise SystemExit("ONNX Runtime's result differs")
        for name, call in [
            ("the batcher", self.ask),
            ("run", self.run),
            ("ONNX Runtime", theirs),
        ] * 2:
            on_threads(f"Eight callers of {name}", call, 8, self.seconds)


SECTIONS = {
    "cuda": ["throughput", "lone", "threads", "million", "replay"],
    "cpu": ["onnxruntime", "lone", "threads"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SECTIONS, default="cuda")
    parser.add_argument("--only", nargs="+", choices=[*SECTIONS["cuda"], "onnxruntime"])
    parser.add_argument("--seconds", type=float, help="for a load; 0.7 on a GPU and 5 on the CPU")
    parser.add_argument("--padded", action="store_true", help="builds with no skip_padding")
    options = parser.parse_args()
    os.environ.setdefault("OPWELD_THREADS", str(len(os.sched_getaffinity(0))))
    seconds = options.seconds or (5 if options.device == "cpu" else 0.7)
    sections = options.only or SECTIONS[options.device]
    with tempfile.TemporaryDirectory() as scratch:
        serving = Serving(Path(scratch), options.device, seconds, not options.padded)
        for section in sections:
            # That section is a process of its own, so the next one gets ready meanwhile.
            with ThreadPoolExecutor() as pool:
                if section == "million" and "replay" in sections:
                    pool.submit(saved_model, "BERT-base", Path(scratch))
                    pool.submit(importlib.import_module, "torch")
                getattr(serving, section)()


if __name__ == "__main__":
    main()
