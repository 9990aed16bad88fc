"""`torch.compile(module, backend="opweld")`."""

import copy
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEMO_PACK, needs_gpu
from torch import nn

import opweld
import opweld.torch
import opweld.torch._compiled_graph


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(function, **settings):
    return torch.compile(function, backend="opweld", **settings)


def block(device):
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4)
    return nn.Sequential(*layers).to(device).eval()


@pytest.mark.parametrize("dynamic", [False, None, True])
def test_static_and_dynamic_shapes_give_what_eager_does(dynamic, device):
    module = block(device)
    fast = compiled(module, dynamic=dynamic)
    for rows in (5, 9, 300, 5):
        x = torch.randn(8, rows, device=device).T
        torch.testing.assert_close(fast(x), module(x))


def test_pytorchs_own_transformer_layer_keeps_its_paths_and_its_attention(device):
    @opweld.pointwise
    def negated(x):
        return -x

    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    module = nn.Sequential(layer, nn.Tanh()).to(device).eval()
    x = torch.randn(2, 5, 16, device=device)
    replace = {"1": negated, "opweld::attention": opweld.ops.attention}
    torch.testing.assert_close(compiled(module, options={"replace": replace})(x), -layer(x))


def test_pytorchs_fused_layers_take_masks_and_give_weights(device):
    # On a GPU, PyTorch's fused layer only approximates GELU.
    activation = "gelu" if device == "cpu" else "relu"
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0, activation, batch_first=True, norm_first=True)
    layer.to(device).eval()

    def function(x, padding):
        mixed, weights = layer.self_attn(x, x, x)
        return layer(x, src_key_padding_mask=padding), mixed, weights

    x = torch.randn(2, 5, 16, device=device)
    padding = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 0, 1, 1]], device=device).bool()
    torch.testing.assert_close(compiled(function)(x, padding), function(x, padding))


@pytest.fixture
def engines(monkeypatch):
    """Those that are opened."""
    engines = []
    open_program = opweld._core.Program.open
    monkeypatch.setattr(
        opweld._core.Program,
        "open",
        lambda *given: engines.append(open_program(*given)) or engines[-1],
    )
    return engines


def test_attention_is_fused(device, engines):
    attend = torch.nn.functional.scaled_dot_product_attention
    q, k, v = torch.randn(3, 2, 4, 9, 16, device=device)
    found = compiled(lambda q, k, v: attend(q, k, v, is_causal=True))(q, k, v)
    torch.testing.assert_close(found, attend(q, k, v, is_causal=True))
    assert engines[0].steps().count("attention)") == len(engines[0].steps().splitlines()) == 1


def step(module):
    for weight in module.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.Adam(module.parameters(), 0.1, fused=True).step()


CHANGES = {
    "load_state_dict": lambda module: module.load_state_dict(block("cpu").state_dict()),
    "a fused optimiser": step,
    "all at once": lambda module: torch._foreach_mul_(list(module.parameters()), 0.5),
    "a write through data": lambda module: module[3].weight.data[1].mul_(2),
    "new data": lambda module: setattr(module[0].weight, "data", module[0].weight.flip(0)),
    "a new parameter": lambda module: setattr(module[3], "bias", nn.Parameter(module[3].bias + 1)),
    "a buffer": lambda module: module[1].running_mean.add_(1),
}


def test_changed_weights_are_seen(device):
    module = block(device)
    fast = compiled(module)
    x = torch.randn(5, 8, device=device)
    for name, change in CHANGES.items():
        before = fast(x)
        change(module)
        found = fast(x)
        assert not torch.allclose(found, before), name
        torch.testing.assert_close(found, module(x), msg=name)


def test_a_weight_that_moves_within_its_memory_is_seen(device):
    module, stack = nn.Linear(8, 4).to(device), torch.randn(2, 4, 8, device=device)
    fast, x = compiled(module), torch.randn(5, 8, device=device)
    for layer in stack:
        module.weight.data = layer
        torch.testing.assert_close(fast(x), module(x))


def test_two_graphs_over_one_weight_both_see_a_change(device, engines):
    module = block(device)
    # Some of PyTorch's GPU kernels ask to write to their weights, which counts as a change.
    twin = copy.deepcopy(module)
    first, second = compiled(lambda x: module(x) + 1), compiled(lambda x: module(x) * 2)
    x = torch.randn(5, 8, device=device)
    for _ in range(2):
        for _ in range(2):
            torch.testing.assert_close((first(x), second(x)), (twin(x) + 1, twin(x) * 2))
        for each in (module, twin):
            each[0].weight.data.mul_(2)
    assert len(engines) == 4


def test_an_input_may_be_a_view_of_a_weight(device, engines):
    module = nn.Linear(8, 8).to(device)
    fast, x = compiled(module), module.weight.detach()[:2]
    for _ in range(2):
        torch.testing.assert_close(fast(x), module(x))
    assert len(engines) == 1


def test_a_bad_index_among_the_weights_can_be_mended(device):
    module = nn.Embedding(4, 2).to(device)
    module.register_buffer("offset", torch.tensor(7, device=device))
    fast, x = compiled(lambda x: module(x + module.offset)), torch.tensor([1, 0], device=device)
    with pytest.raises(opweld.Error, match="outside"):
        fast(x)
    module.offset.fill_(2)
    torch.testing.assert_close(fast(x), module(x + 2))


def test_a_modules_weights_and_engine_go_with_it(device, monkeypatch):
    instances = []
    make = opweld.torch._compiled_graph._Instance

    def recorded(*given):
        instance = make(*given)
        instances.append(weakref.ref(instance))
        return instance

    monkeypatch.setattr(opweld.torch._compiled_graph, "_Instance", recorded)
    x = torch.randn(5, 8, device=device)
    for _ in range(2):
        module = block(device)
        torch.testing.assert_close(compiled(module)(x), module(x))
        memory = weakref.ref(module[0].weight.untyped_storage())
        del module
        gc.collect()
        assert (memory(), instances.pop()()) == (None, None)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_an_input_that_is_negated_lazily_is_resolved(shape, device):
    x = torch.randn(shape, dtype=torch.complex64, device=device)
    fast = compiled(lambda x: x * 2 + 1)
    for each in (x.conj().imag, x.imag, torch._neg_view(x.imag.clone())):
        torch.testing.assert_close(fast(each), each * 2 + 1)


def test_results_are_ordinary_tensors_that_later_calls_leave_alone(device):
    fast = compiled(lambda x: (x + 1, x[0]))
    x = torch.zeros(2, 3, device=device)
    first, view = fast(x)
    fast(x + 5)
    assert first.resize_(9, 3)[:2].unique().tolist() == [1]
    assert view.data_ptr() == x.data_ptr()


def test_a_shape_may_depend_on_the_data(device):
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(lambda x: (x.nonzero(), x.T * 2), fullgraph=True)
        for _ in range(2):
            x = torch.randn(4, 5, device=device).relu()
            torch.testing.assert_close(fast(x), (x.nonzero(), x.T * 2))


def test_threads_share_a_compiled_module(device):
    module = block(device)
    fast = compiled(module, dynamic=True)
    inputs = [torch.randn(rows, 8, device=device) for rows in (5, 6, 7, 9)]
    fast(inputs[0])

    @torch.no_grad()
    def run(x):
        for _ in range(20):
            torch.testing.assert_close(fast(x), module(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, inputs))


def test_modules_of_one_class_keep_their_own_weights(device):
    modules = [block(device), block(device)]
    x = torch.randn(5, 8, device=device)
    for module in modules * 2:
        torch.testing.assert_close(compiled(module)(x), module(x))


def test_inputs_and_buffers_that_it_changes_are_changed(device):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3, device=device))

        def forward(self, x):
            self.total += x
            x[1:] *= 2
            return self.total + 1, x[0]

    module = Counter()
    twin = copy.deepcopy(module)
    fast = compiled(module)
    x, y = (torch.ones(3, device=device) for _ in range(2))
    for _ in range(3):
        torch.testing.assert_close((fast(x), x, module.total), (twin(y), y, twin.total))


def test_numbers_strides_and_graph_breaks(device):
    def function(x, count, factor):
        y = (x[:count] * factor).T
        if y.sum() > 0:
            y = y + x.shape[0]
        return y, count + 1, None

    fast = compiled(function)
    for count, factor in [(2, 0.5), (3, 2.0), (4, -3.0)]:
        x = torch.rand(count + 3, 4, device=device)
        found, expected = fast(x, count, factor), function(x, count, factor)
        torch.testing.assert_close(found, expected, check_stride=True)


def test_a_packs_operators_and_the_options_are_taken(device):
    demo = opweld.torch.register(DEMO_PACK)
    module = block(device)

    def function(x):
        y = demo.add_scalar(module(x), value=2.0)
        demo.inplace_add(y, value=1.0)
        return y

    x = torch.randn(5, 8, device=device)
    error = (compiled(function, options={"precision": "fp16"})(x) - function(x)).abs().max()
    assert 1e-6 < error < 1e-2


def test_a_call_that_needs_gradients_is_refused():
    with torch.enable_grad(), pytest.raises(Exception, match="needs gradients"):
        compiled(block("cpu"))(torch.randn(5, 8))


def test_an_index_outside_a_table_raises(device):
    fast = compiled(nn.Embedding(4, 2).to(device))
    with pytest.raises(opweld.Error, match="9"):
        fast(torch.tensor([1, 9], device=device))


@needs_gpu
def test_it_runs_on_the_current_stream():
    module = block("cuda")
    fast = compiled(module)
    x = torch.randn(5, 8, device="cuda")
    expected = fast(x * 2)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        torch.testing.assert_close(fast(x * 2), expected)


@needs_gpu
def test_weights_that_are_still_being_written_on_the_current_stream_are_awaited():
    module = block("cuda")
    fast = compiled(module)
    x = torch.randn(5, 8, device="cuda")
    fast(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        module[0].weight.mul_(2)
        torch.testing.assert_close(fast(x), module(x))


PROCESS = """
import torch
torch.manual_seed(0)
module = torch.nn.Linear(8, 4)
fast = torch.compile(module, backend="opweld")
with torch.inference_mode():
    torch.testing.assert_close(fast(torch.ones(3, 8)), module(torch.ones(3, 8)))
"""


def test_it_needs_no_import_and_shares_the_cache_between_processes(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path))
    entries = []
    for _ in range(2):
        subprocess.run([sys.executable, "-c", PROCESS], check=True)
        entries.append(
            {path.name: path.stat().st_ino for path in tmp_path.glob("engines/*.opweld")}
        )
    assert len(entries[0]) == 1 and entries[0] == entries[1]
