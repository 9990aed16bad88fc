"""The tactics and passes that are there for speed give what the plain ones do."""

import re

import pytest
import torch
import transformers
from support import (
    SMALL_ENCODER,
    command,
    needs_gpu,
    needs_hopper,
    padded_batch,
    refused,
    relative_error,
    save_random,
    save_small_bert,
)
from torch.nn import functional

import opweld
from opweld import ops

FASTEST = {"cpu": "fp32", "cuda": "fp16"}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("heads", [2, 8], ids=["tensor_cores", "any_size"])
def test_skipping_padding_keeps_the_real_tokens_and_zeroes_the_rest(
    tmp_path, device, precision, heads
):
    width = 64 if heads == 2 else 48
    reference = save_small_bert(
        tmp_path, hidden_size=width, num_attention_heads=heads, max_position_embeddings=300
    )
    options = {"device": device, "precision": precision}
    options |= {"calibration": padded_batch(16, 30, 50)} if precision == "int8" else {}
    engine = opweld.open_engine(tmp_path, skip_padding=True, **options)
    padded = opweld.open_engine(tmp_path, **options)
    assert engine.key != padded.key
    for shape in [(1, 1), (5, 70), (64, 300), (5, 70)]:
        inputs = padded_batch(*shape, 50)
        # Holes, and a sequence that is all padding.
        inputs["attention_mask"][1:, 2::7] = inputs["attention_mask"][3:4] = 0
        seen = inputs["attention_mask"].bool()
        found = engine.run(**inputs)["last_hidden_state"]
        expected = (padded.run if precision == "int8" else reference)(**inputs)["last_hidden_state"]
        error = relative_error(found[seen], expected[seen])
        assert error < {"fp32": 1e-5, "fp16": 5e-3, "int8": 2e-2}[precision]
        assert not found[~seen].any()
    inputs["attention_mask"].zero_()
    assert not engine.run(**inputs)["last_hidden_state"].any()


@needs_gpu
@needs_hopper
@pytest.mark.parametrize("precision", ["fp16", "fp8", "int8"])
def test_skipping_padding_waits_for_nothing_on_cuda(tmp_path, precision):
    save_small_bert(tmp_path, hidden_size=64, max_position_embeddings=200)
    options = {"precision": precision, "skip_padding": True} | (
        {"ranges": {"*": 8}} if precision != "fp16" else {}
    )
    engine = opweld.open_engine(tmp_path, **options)
    assert engine.capture_obstacle == ""
    assert engine.steps().count("/packed_attention") == 2
    assert not re.search(r"/quantize\b", engine.steps())
    assert opweld.verify(tmp_path, padded_batch(9, 33, 50), **options).passed


def test_heads_are_not_taken_for_positions_when_there_are_as_many(device):
    torch.manual_seed(0)
    first, second = torch.randn(64, 64) / 8, torch.randn(8, 8)

    def define(graph):
        x, mask = graph.input("x", "f32", [2, 8, 64]), graph.input("mask", "i64", [2, 8])
        heads = ops.linear(x, graph.constant(first)).reshape([2, 8, 8, 8]).transpose([0, 2, 1, 3])
        mixed = ops.linear(ops.attention(heads, heads, heads, mask), graph.constant(second))
        graph.output("y", mixed.transpose([0, 2, 1, 3]))

    x, mask = torch.randn(2, 8, 64), (torch.arange(8) < torch.tensor([[8], [3]])).long()
    padded, packed = (
        opweld.open_engine(define, device=device, skip_padding=skips).run(x=x, mask=mask)["y"]
        for skips in (False, True)
    )
    assert relative_error(packed[mask.bool()], padded[mask.bool()]) < 2e-3


@pytest.mark.parametrize("count", [0, 3, 200])
def test_rows_that_are_counted_on_the_device_stay_within_their_tensors(demo, device, count):
    torch.manual_seed(0)
    x, shifts, weight = torch.randn(2, 200, 64), torch.randn(200, 64), torch.randn(32, 64) / 8

    def define(graph):
        x = graph.input("x", "f32", [2, 200, 64])
        found = demo.non_zero(graph.input("wanted", "f32", [200]))[0]
        rows = found.reshape([found.shape[0]])
        chosen = ops.gather(graph.constant(shifts), rows)
        ones, filters = graph.constant(torch.ones(64)), graph.constant(weight[..., None, None])
        graph.output("norms", ops.layer_norm(ops.gather(x, rows, axis=1) + chosen, ones))
        graph.output("pixels", ops.conv2d(chosen.reshape([rows.shape[0], 64, 1, 1]), filters))
        last = ops.slice(x.reshape([400, 64]), [400 - rows.shape[0], 400], axis=0)
        graph.output("last", ops.linear(last, graph.constant(weight)))

    wanted = (torch.randperm(200) < count).float()
    found = opweld.open_engine(define, device=device).run(x=x, wanted=wanted)
    chosen = shifts[wanted.bool()]
    expected = {
        "norms": functional.layer_norm(x[:, wanted.bool()] + chosen, [64]),
        "pixels": (chosen @ weight.T)[..., None, None],
        "last": x[1, 200 - count :] @ weight.T,
    }
    for name, values in expected.items():
        torch.testing.assert_close(found[name], values, atol=1e-2, rtol=0)


def test_an_engine_file_goes_on_skipping_padding(tmp_path, device):
    save_small_bert(tmp_path)
    command("build", tmp_path, "--skip-padding", "--device", device, "-o", tmp_path / "a.engine")
    inputs = padded_batch(3, 9, 50)
    for rebuild in (False, True):
        found = opweld.open_engine(tmp_path / "a.engine", rebuild=rebuild).run(**inputs)
        assert torch.equal(found["last_hidden_state"].any(2), inputs["attention_mask"].bool())


def test_padding_is_skipped_only_where_a_mask_tells_it(tmp_path):
    save_random(
        tmp_path / "vit", transformers.ViTModel, image_size=16, patch_size=8, **SMALL_ENCODER
    )
    with refused("under the same mask; encoder.layer.0.attention.attention/attention is not"):
        opweld.open_engine(tmp_path / "vit", skip_padding=True)
    save_small_bert(tmp_path / "bert")
    with refused("only opweld's own backend can skip padding"):
        opweld.export_onnx(tmp_path / "bert", tmp_path / "a.onnx", skip_padding=True)


def test_a_vit_has_no_convolution_and_no_addition_in_its_layers(tmp_path, device):
    save_random(tmp_path, transformers.ViTModel, image_size=16, patch_size=8, **SMALL_ENCODER)
    steps = opweld.open_engine(tmp_path, device=device, precision=FASTEST[device]).steps()
    assert "conv2d)" not in steps
    assert sum(line.startswith("encoder.layer.0") for line in steps.splitlines()) == 7


@pytest.mark.parametrize("optimum", [(1, 5), (1, 14), (48, 28)], ids=str)
@pytest.mark.parametrize(
    ("channels", "settings"),
    [(72, {"padding": [1]}), (256, {"stride": [2, 1], "padding": [2, 0], "dilation": [2, 1]})],
    ids=["same", "strided"],
)
def test_a_tuned_convolution_takes_every_shape(device, optimum, channels, settings):
    torch.manual_seed(0)
    weight, bias = torch.randn(136, channels, 3, 3) / 40, torch.randn(136)
    batch, side = optimum if device == "cuda" else (1, optimum[1])

    def define(graph):
        x = graph.input(
            "x", "f32", [("n", 1, batch, 48), channels, ("h", 5, side, 40), ("w", 5, side, 40)]
        )
        graph.output(
            "y", ops.relu(ops.conv2d(x, graph.constant(weight), graph.constant(bias), **settings))
        )

    engine = opweld.open_engine(define, device=device)
    for n, h, w in [(batch, side, side), (2, 7, 7), (48 if device == "cuda" else 1, 40, 23)]:
        x = torch.randn(n, channels, h, w)
        error = relative_error(
            engine.run(x=x)["y"], functional.conv2d(x, weight, bias, **settings).relu()
        )
        assert error < (1e-3 if device == "cuda" else 1e-5)


@needs_gpu
@needs_hopper
@pytest.mark.parametrize("optimum", [40, 8192])
@pytest.mark.parametrize(("depth", "width"), [(768, 768), (3072, 200), (40, 1536)])
def test_a_chain_of_overlapping_products_is_right_at_every_size_on_cuda(optimum, depth, width):
    torch.manual_seed(0)
    up, down = torch.randn(width, depth) / depth**0.5, torch.randn(depth, width) / width**0.5 / 4
    bias = torch.randn(width)

    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, optimum, 40000), depth])
        for _ in range(4):
            x = (
                ops.linear(
                    ops.gelu(ops.linear(x, graph.constant(up), graph.constant(bias))),
                    graph.constant(down),
                )
                + x
            )
        graph.output("y", x)

    engine = opweld.open_engine(define)
    for rows in (1, optimum, 129, 1000, 40000):
        expected = x = torch.randn(rows, depth, device="cuda")
        for _ in range(4):
            expected = (
                functional.gelu(expected @ up.cuda().T + bias.cuda()) @ down.cuda().T + expected
            )
        first = engine.run(x=x)["y"]
        assert relative_error(first, expected) < 2e-3
        # These are replayed, with kernels that overlap in memory that they share.
        assert all(torch.equal(engine.run(x=x)["y"], first) for _ in range(20))


@needs_gpu
@needs_hopper
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 5e-3), ("bf16", 3e-2)])
@pytest.mark.parametrize("kind", ["BertModel", "ViTModel"])
def test_an_engine_whose_norms_are_dissolved_is_right_at_every_size_on_cuda(
    tmp_path, kind, precision, tolerance
):
    reference = save_random(tmp_path, getattr(transformers, kind), num_hidden_layers=2).cuda()
    if kind == "BertModel":
        shapes = {"input_ids": ((1, 1), (1, 128), (64, 512))}
        sizes = [(1, 1), (1, 128), (3, 77), (5, 130), (17, 300), (64, 512)]
        batches = [padded_batch(*size, 30522) for size in sizes]
    else:
        shapes = {"pixel_values": [(n, 3, 224, 224) for n in (1, 1, 64)]}
        batches = [{"pixel_values": torch.randn(n, 3, 224, 224)} for n in (1, 3, 40)]
    engine = opweld.open_engine(tmp_path, precision=precision, shapes=shapes)
    # The first and the last norm join the formulas beside them.
    assert "opweld::layer_norm" not in engine.steps()
    assert engine.steps().count("normed_linear)") >= 6
    for batch in batches:
        inputs = {name: x.cuda() for name, x in batch.items()}
        first = engine.run(**inputs)["last_hidden_state"]
        assert relative_error(first, reference(**inputs).last_hidden_state) < tolerance
        assert all(torch.equal(engine.run(**inputs)["last_hidden_state"], first) for _ in range(9))


@needs_gpu
@needs_hopper
def test_norms_dissolve_among_rows_that_are_counted_on_cuda(tmp_path):
    reference = save_small_bert(tmp_path, hidden_size=64, intermediate_size=128)
    shapes = {"input_ids": [(3, 20)] * 3}
    engine = opweld.open_engine(tmp_path, precision="fp16", skip_padding=True, shapes=shapes)
    assert "normed_linear" in engine.steps()
    inputs = padded_batch(3, 20, 50)
    seen = inputs["attention_mask"].bool()
    found = engine.run(**inputs)["last_hidden_state"]
    assert relative_error(found[seen], reference(**inputs).last_hidden_state[seen]) < 5e-3


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("BertModel", SMALL_ENCODER),
        ("ViTModel", SMALL_ENCODER),
        ("ResNetModel", {"depths": [2, 2, 2, 2]}),
    ],
)
def test_the_arena_is_near_the_most_that_is_live(tmp_path, device, kind, settings):
    save_random(
        tmp_path,
        getattr(transformers, kind),
        **settings | ({"intermediate_size": 128} if kind != "ResNetModel" else {}),
    )
    options = ["--device", device, "--precision", FASTEST[device]]
    command("build", tmp_path, *options, "-o", tmp_path / "a.engine")
    report = command("inspect", tmp_path / "a.engine")
    assert report["live_bytes"] <= report["arena_bytes"] <= 1.2 * report["live_bytes"]


@needs_hopper
@pytest.mark.parametrize(("precision", "error"), [("fp16", 1e-3), ("fp32", 1e-6)])
@pytest.mark.parametrize(
    ("channels", "window", "stride", "padding"),
    [
        (3, (7, 7), 2, 3),
        (3, (3, 3), 2, 1),
        (1, (1, 10), 5, 0),
        (3, (6, 6), 2, 2),
        (5, (5, 5), 1, 2),
    ],
)
def test_a_first_convolution_runs_on_the_tensor_cores(
    precision, error, channels, window, stride, padding
):
    torch.manual_seed(0)
    weight, bias = torch.randn(24, channels, *window), torch.randn(24)

    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 2, 4), channels, ("h", 9, 33, 99), ("w", 10, 40, 99)])
        constants = map(graph.constant, (weight, bias))
        graph.output("y", ops.silu(ops.conv2d(x, *constants, stride=stride, padding=padding)))

    engine = opweld.open_engine(define, device="cuda", precision=precision)
    assert "hopper" in engine.steps()
    for shape in [(1, channels, 9, 10), (3, channels, 64, 45)]:
        x = torch.randn(shape)
        expected = torch.conv2d(x.double(), weight.double(), bias.double(), stride, padding)
        assert relative_error(engine.run(x=x)["y"], expected * expected.sigmoid()) < error


@needs_hopper
@pytest.mark.parametrize(("precision", "error"), [("fp16", 2e-3), ("fp32", 2e-6)])
@pytest.mark.parametrize(("rows", "depth"), [(5, 1536), (2000, 312), (9000, 72)])
@pytest.mark.parametrize(("width", "is_gated"), [(8, False), (312, False), (200, True)])
def test_a_gemm_takes_any_multiple_of_eight_columns(precision, error, rows, depth, width, is_gated):
    torch.manual_seed(0)
    x, weight = torch.randn(rows, depth), torch.randn(width, depth) / depth**0.5
    bias = torch.randn(width)

    def finish(sums, functions):
        half = width // 2
        return functions.sigmoid(sums[:, :half]) * sums[:, half:] if is_gated else sums * sums

    def define(graph):
        sums = ops.linear(graph.input("x", "f32", x.shape), *map(graph.constant, (weight, bias)))
        graph.output("y", finish(sums, ops))

    engine = opweld.open_engine(define, device="cuda", precision=precision)
    assert "hopper" in engine.steps()
    expected = finish(x.double() @ weight.double().T + bias, torch)
    assert relative_error(engine.run(x=x)["y"], expected) < error


@needs_hopper
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [(32, 4, 4), (16, 24, 24), (2, 128, 192), (4, 10, 22), (4, 92, 24), (64, 1, 2), (3, 64, 32)],
)
def test_a_convolution_in_groups_runs_on_the_tensor_cores(groups, inputs, outputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(groups * outputs, inputs, 3, 3), torch.randn(groups * outputs)
    options = {"stride": [1, 2], "padding": 1, "groups": groups}

    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 2, 24), groups * inputs, ("h", 1, 20, 50), 37])
        graph.output("y", ops.silu(ops.conv2d(x, *map(graph.constant, (weight, bias)), **options)))

    engine = opweld.open_engine(define, device="cuda", precision="fp16")
    assert "hopper" in engine.steps()
    for batch, height in [(1, 1), (2, 20), (24, 50)]:
        x = torch.randn(batch, groups * inputs, height, 37)
        expected = functional.silu(functional.conv2d(x, weight, bias, **options))
        assert relative_error(engine.run(x=x)["y"], expected) < 2e-3


@needs_hopper
@pytest.mark.parametrize(
    ("precision", "error", "channels", "size", "stride", "padding"),
    [
        ("fp16", 2e-3, 32, 3, 1, 1),
        ("fp16", 2e-3, 32, 3, 2, 1),
        ("fp16", 2e-3, 8, 5, 1, 2),
        ("fp16", 2e-3, 24, 1, 1, 0),
        ("fp16", 2e-3, 3, 3, 2, 1),
        ("bf16", 2e-2, 16, 3, 2, 1),
        ("int8", 3e-2, 64, 3, 1, 1),
    ],
)
def test_a_narrow_convolution_takes_several_pixels_as_one(
    precision, error, channels, size, stride, padding
):
    torch.manual_seed(0)
    weight = torch.randn(32, channels, size, size) / size / channels**0.5
    bias, gains = torch.randn(32), torch.randn(32, 1, 1)
    side = 128 // stride
    shapes = {"x": (channels, 128, 128), "other": (32, side, side), "shift": (32, 1, 1)}
    inputs = {name: torch.randn(6, *shape) for name, shape in shapes.items()}

    def layer(f, constant, x, other, shift):
        y = f.conv2d(x, constant(weight), constant(bias), stride=stride, padding=padding)
        return f.silu(y + other) * constant(gains) + shift

    def define(graph):
        given = [graph.input(name, "f32", [("n", 1, 6, 6), *shapes[name]]) for name in shapes]
        graph.output("y", layer(ops, graph.constant, *given))

    calibration = inputs if precision == "int8" else None
    engine = opweld.open_engine(define, device="cuda", precision=precision, calibration=calibration)
    assert re.search(r"conv2d\).*\[n,(64|128),", engine.steps()), engine.steps()
    for batch in (1, 6):
        own = {name: x[:batch] for name, x in inputs.items()}
        expected = layer(functional, lambda x: x, **own)
        assert relative_error(engine.run(**own)["y"], expected) < error


@needs_hopper
@pytest.mark.parametrize("is_normed", [False, True])
@pytest.mark.parametrize(
    ("typical", "width"),
    [(8192, 768), (12608, 768), (8192, 384), (2048, 768), (20000, 640), (9000, 200)],
)
def test_a_residual_is_right_in_every_tile_of_a_block(typical, width, is_normed):
    torch.manual_seed(0)
    sizes = [(2 * width, width), (width, 2 * width), (width,), (width,)]
    weights = [(torch.randn(size) / size[-1] ** 0.5).cuda() for size in sizes]
    weights[2] += 1

    def layers(f, norm, x, up, down, gains, shifts):
        for _ in range(3):
            x = x + f.linear(f.gelu(f.linear(x, up)), down, shifts)
            x = norm(x, gains, shifts) if is_normed else x
        return x

    def define(graph):
        x = graph.input("x", "f32", [("rows", 1, typical, 60000), width])
        graph.output("y", layers(ops, ops.layer_norm, x, *map(graph.constant, weights)))

    def norm(x, *rest):
        return functional.layer_norm(x, [width], *rest)

    engine = opweld.open_engine(define, device="cuda", precision="fp16")
    for rows in (1, 1500, typical, 59999):
        x = torch.randn(rows, width, device="cuda")
        first = engine.run(x=x)["y"]
        torch.testing.assert_close(first, layers(functional, norm, x, *weights), atol=2e-2, rtol=0)
        assert all(torch.equal(engine.run(x=x)["y"], first) for _ in range(10))


@needs_gpu
@pytest.mark.parametrize(("precision", "error"), [("fp16", 2e-3), ("fp32", 1e-6)])
@pytest.mark.parametrize(
    ("window", "options"),
    [
        ((3, 3), {"padding": 1}),
        ((5, 4), {"stride": [2, 3], "padding": [2, 0]}),
        ((1, 7), {"dilation": [1, 2], "padding": [0, 6]}),
    ],
)
def test_a_depthwise_convolution_needs_no_other_layout(precision, error, window, options):
    torch.manual_seed(0)
    weight, bias, gains = torch.randn(21, 1, *window), torch.randn(21), torch.randn(21, 1, 1)

    def layer(f, x, weight, bias, gains):
        return f.silu(f.conv2d(x, weight, bias, groups=21, **options)) * gains

    def define(graph):
        x = graph.input("x", "f32", [("n", 1, 16, 16), 21, ("h", 1, 199, 199), ("w", 4, 201, 201)])
        graph.output("y", layer(ops, x, *map(graph.constant, (weight, bias, gains))))

    engine = opweld.open_engine(define, device="cuda", precision=precision)
    assert precision == "fp16" or "planes" in engine.steps()
    for shape in [(1, 21, 1, 4), (2, 21, 9, 33), (16, 21, 199, 201)]:
        x = torch.randn(shape)
        expected = layer(functional, *(each.double() for each in (x, weight, bias, gains)))
        assert relative_error(engine.run(x=x)["y"], expected) < error


@needs_gpu
@pytest.mark.parametrize("to", ["i8", "f8e4m3"])
def test_an_image_is_quantised_before_its_max_pool(to):
    torch.manual_seed(0)
    # Whole numbers make every sum exact.
    x, weight = torch.randint(-3, 4, (9, 16, 70, 70)), torch.randint(-3, 4, (64, 16, 3, 3))

    def define(graph):
        image = ops.conv2d(graph.input("x", "f16", x.shape), graph.constant(weight.half()))
        pooled, scale = (
            ops.max_pool2d(image, window=3, stride=2, padding=1),
            graph.constant(torch.tensor(0.5)),
        )
        graph.output("y", ops.dequantize(ops.quantize(pooled, scale, to=to), scale))

    engine = opweld.open_engine(define, device="cuda")
    assert re.search(rf"conv2d\).*-> {to}", engine.steps()), engine.steps()
    steps = 2 * functional.max_pool2d(functional.conv2d(x.float(), weight.float()), 3, 2, 1)
    steps = steps.clamp(-128, 127) if to == "i8" else steps.clamp(-448, 448).to(torch.float8_e4m3fn)
    assert torch.equal(engine.run(x=x.half())["y"], steps.float() / 2)


@needs_hopper
@pytest.mark.parametrize("depth", [64, 128, 192, 256, 384])
def test_a_residual_finds_room_beside_a_shallow_product(depth):
    torch.manual_seed(0)
    x, weight, other = (
        torch.randn(8192, depth),
        torch.randn(384, depth) / 16,
        torch.randn(8192, 384),
    )

    def define(graph):
        product = ops.linear(graph.input("x", "f32", x.shape), graph.constant(weight))
        graph.output("y", product + graph.input("other", "f32", other.shape))

    engine = opweld.open_engine(define, device="cuda", precision="fp16")
    assert relative_error(engine.run(x=x, other=other)["y"], x @ weight.T + other) < 1e-3


@needs_hopper
def test_a_plan_for_many_rows_takes_fewer():
    torch.manual_seed(0)
    x, weight = torch.randn(8192, 1536).half(), (torch.randn(384, 1536) / 40).half()

    def define(graph):
        rows = graph.input("x", "f16", [("rows", 1, 8192, 8192), 1536])
        graph.output("y", ops.tanh(ops.linear(rows, graph.constant(weight))))

    engine = opweld.open_engine(define, device="cuda")
    assert "hopper_fewest" in engine.steps()
    expected = (x.float() @ weight.float().T).tanh()
    for count in (1025, 2048, 2900, 5100, 5700, 8192):
        assert relative_error(engine.run(x=x[:count])["y"], expected[:count]) < 1e-3
