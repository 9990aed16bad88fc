"""How the benchmarks time: rows get ready side by side, and are then measured in turns."""

import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import peers
import torch

import opweld

Run = Callable[[], object]
Result = dict[str, Any]


def medians(runs: Mapping[str, Run], pause: float = 0) -> dict[str, float]:
    """In microseconds, over six turns each. The first fifth of a turn only warms up."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(6):
        for name, run in runs.items():
            time.sleep(pause)
            turn: list[float] = []
            while len(turn) < 5 or (len(turn) < 200 and sum(turn) < 0.1):
                start = time.perf_counter()
                run()
                turn.append(time.perf_counter() - start)
            times[name] += turn[len(turn) // 5 :]
    return {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}


def checked_error(found: Any, expected: torch.Tensor, tolerance: float) -> float:
    found = torch.as_tensor(found).float()
    expected = expected.to(found.device)
    error = float((found - expected).norm() / expected.norm())
    if not error < tolerance:
        raise ValueError(f"a result is off by {error:.1e}")
    return float(f"{error:.1e}")


def replay_of(engine: opweld.Engine, inputs: Mapping[str, Any]) -> tuple[Run, torch.Tensor]:
    """What runs the engine and waits for it, and the first output."""
    name = engine.outputs[0].name
    result = engine.run(**inputs)[name]
    buffers = {key: opweld.as_tensor(x) for key, x in {**inputs, name: result}.items()}
    execution = engine.execution()
    return lambda: (execution.enqueue(buffers), execution.synchronize()), result


class Trial(Protocol):
    """It compiles what it can as it is made, and then holds little of the device's memory, since
    all rows wait together. It tunes its engines again in `measure`.
    """

    def measure(self) -> Result: ...


@torch.no_grad()
def _work(jobs: Any, results: Any, ready: Any, turn: Any) -> None:
    torch.backends.cudnn.allow_tf32 = False
    if torch.cuda.is_available():
        # A workspace for cuDNN would otherwise take the other rows' memory.
        torch.cuda.set_per_process_memory_fraction(0.25)
    torch.set_num_threads(1)
    peers.tune_holding(turn)
    trials: dict[str, Trial] = {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["OPWELD_CACHE_DIR"] = cache
        for name, make in iter(jobs.get, None):
            try:
                trials[name] = make()
                torch.cuda.empty_cache()
            except Exception:
                results.put((name, {"failure": traceback.format_exc()}))
        ready.wait()
        for tuned in ("engines", "timings"):
            shutil.rmtree(Path(cache, tuned), ignore_errors=True)
        for name in list(trials):
            with turn:
                try:
                    results.put((name, trials.pop(name).measure()))
                except Exception:
                    results.put((name, {"failure": traceback.format_exc()}))
                torch.cuda.empty_cache()


def side_by_side(
    rows: Mapping[str, Callable[[], Trial]], workers: int
) -> Iterator[tuple[str, Result]]:
    """The slowest to get ready should come first."""
    context = multiprocessing.get_context("spawn")
    workers = min(workers, len(rows))
    with context.Manager() as manager:
        jobs, results = manager.Queue(), manager.Queue()
        for job in [*rows.items(), *[None] * workers]:
            jobs.put(job)
        shared = jobs, results, manager.Barrier(workers), manager.Lock()
        processes = [context.Process(target=_work, args=shared) for _ in range(workers)]
        try:
            for process in processes:
                process.start()
            for _ in rows:
                while results.empty():
                    if any(process.exitcode for process in processes):
                        raise SystemExit("a row's process has crashed")
                    time.sleep(0.2)
                yield results.get()
        finally:
            for process in processes:
                process.join(0 if any(each.exitcode for each in processes) else 10)
                process.kill()
