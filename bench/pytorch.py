"""Times the two ways in from PyTorch on a GPU, in fp32 at a batch of 1.

The example detector, with its Triton kernel, runs as an engine and under `torch.compile` with a
CUDA graph. A call through the backend is timed beside the engine's own time and Dynamo's guards.
"""

import functools
import gc
import sys
from pathlib import Path

import torch
import torch._inductor.config
import transformers
from turns import medians

import opweld
from opweld.torch._compiled_graph import _Instance

sys.path.append(str(Path(__file__).parents[1] / "examples/detector"))
from model import Detector


def engine_call(engine, x):
    """The least that a call can cost, and its results."""
    results = engine.run(**{engine.inputs[0].name: x})
    buffers = {
        name: opweld.as_tensor(each)
        for name, each in (results | {engine.inputs[0].name: x}).items()
    }
    execution = engine.execution()
    return lambda _=results: (execution.enqueue(buffers), execution.synchronize()), results


def engine_of_backend(x):
    """The one that `torch.compile` made for x. Two engines of one model can differ by 10 µs."""
    engines = (each.engine for each in gc.get_objects() if type(each) is _Instance)
    [engine] = (each for each in engines if len(each.inputs[0].shape) == x.ndim)
    return opweld.Engine(engine, functools.partial(engine_of_backend, x))


def replayed(module, x):
    with torch._inductor.config.patch(freezing=True):
        compiled = torch.compile(module)
        for _ in range(3):
            compiled(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = compiled(x)
    wait = torch.cuda.current_stream().synchronize
    return lambda _=results: (graph.replay(), wait())


def only_guards_and(run):
    """A backend whose graphs only call `run`. Guards are slower after a wait than in a loop."""

    def backend(graph, example_inputs):
        results = graph(*example_inputs)
        return lambda *_: (run(), results)[1]

    return backend


def compare(name, module, x, has_peer):
    torch.compiler.reset()
    runs = {}
    runs["engine"], results = engine_call(opweld.open_engine(torch.export.export(module, (x,))), x)
    expected = module(x)
    error = max(float((result - expected[key]).abs().max()) for key, result in results.items())
    if not error < 1e-4:
        raise SystemExit(f"the engine of {name} is off by {error:.1e}")
    if has_peer:
        runs["torch.compile"] = replayed(module, x)
    # A function apiece, so that a call meets only its own guards.
    ours = torch.compile(lambda x: module(x), backend="opweld")
    guards = torch.compile(lambda x: module(x), backend=only_guards_and(tuple))
    torch.testing.assert_close(dict(ours(x)), dict(expected), atol=1e-4, rtol=0)
    runs["backend's engine"], _ = engine_call(engine_of_backend(x), x)
    both = torch.compile(lambda x: module(x), backend=only_guards_and(runs["backend's engine"]))
    guards(x)
    both(x)
    runs |= {"backend": lambda: ours(x), "guards": lambda: guards(x)}
    runs["guards and engine"] = lambda: both(x)
    print(name, f"error {error:.1e}, µs:", medians(runs), flush=True)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    compare("detector", Detector().cuda().eval(), torch.randn(1, 3, 256, 256).cuda(), True)
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    encoder = transformers.BertModel(config).cuda().eval()
    compare("MiniLM-L6", encoder, torch.randint(30000, (1, 128)).cuda(), False)


if __name__ == "__main__":
    main()
