"""Imported operators on free axes, beyond what ONNX's node tests reach."""

import numpy as np
import pytest
from graphs import noise
from onnx_text import assert_as_in_onnx_runtime, check, inputs_for, write
from support import refused

import opweld

LONGEST = np.iinfo(np.int64).max


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(1).integers(256, size=shape).astype(dtype)


def case(inputs, outputs, body, opset=20, **weights):
    return f"({inputs}) => ({outputs}) {{ {body} }}", opset, weights


def floats(*values):
    return np.array(values, np.float32)


# Each has inputs, and the right result.
OTHERS_FAULTS = {
    "nearest rounds half down": (
        case(
            "float[n] x",
            "y",
            'y = Resize<coordinate_transformation_mode="asymmetric">(x, "", s)',
            s=floats(3),
        ),
        floats(1, 2, 3),
        [1, 1, 2, 2, 2, 3, 3, 3, 3],
    ),
    "a slice to the largest integer": (
        case("float[n] x", "y", "y = Slice(x, start, end)", start=[-4], end=[LONGEST]),
        floats(1, 2, 3, 4, 5, 6),
        [3, 4, 5, 6],
    ),
    "a constant index of -1": (
        case("float[n] x", "y", "y = Gather(x, i)", i=-1),
        floats(1, 2, 3),
        3,
    ),
    "a given index of -1": (
        case("int64[n] x", "y", "y = Gather(w, x)", w=floats(1, 2, 3)),
        np.array([-1, 0]),
        [3, 1],
    ),
    "what overhangs the padding is not counted": (
        case(
            "float[1,1,h,w] x",
            "y",
            "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
            "count_include_pad=1>(x)",
        ),
        np.ones((1, 1, 4, 4), np.float32),
        np.outer([2 / 3, 1, 1 / 2], [2 / 3, 1, 1 / 2])[None, None],
    ),
    **{
        f"a transposed convolution with {side}": (
            case(
                "float[1,1,n] x",
                "y",
                f'y = ConvTranspose<auto_pad="{side}", strides=[2]>(x, w)',
                w=floats([[1, 2, 3]]),
            ),
            floats([[1, 10]]),
            [[expected]],
        )
        for side, expected in [("SAME_UPPER", [1, 2, 13, 20]), ("SAME_LOWER", [2, 13, 20, 30])]
    },
    "0 copies an extent, of a constant too": (
        case(
            "float[n,1,2] x",
            "y",
            "a = Reshape(x, s) b = Reshape(w, s) y = Add(a, b)",
            s=[0, -1],
            w=floats([[10, 20]], [[30, 40]]),
        ),
        floats([[1, 2]], [[3, 4]]),
        [[11, 22], [33, 44]],
    ),
    "a clip with no lower bound": (
        case("float[n] x", "y", 'y = Clip(x, "", top)', top=np.float32(1)),
        floats(-5, 5),
        [-5, 1],
    ),
    "a value that only branches read": (
        case(
            "float[1] x",
            "y",
            """outer = Neg(x) c = Greater(x, outer)
            y = If<then_branch = a () => (t) { t = Identity(outer) },
                   else_branch = b () => (e) { e = Add(outer, outer) }>(c)""",
        ),
        floats(-2),
        [4],
    ),
    "softmax before opset 13": (
        case("float[1,2,2] x", "y", "y = Softmax(x)", 11),
        np.zeros((1, 2, 2), np.float32),
        np.full((1, 2, 2), 0.25),
    ),
    "integer division truncates": (
        case("int64[n] x", "y", "y = Div(x, d)", d=4),
        np.array([-9, 9]),
        [-2, 2],
    ),
    "so it does in shapes": (
        case("float[n] x", "y", "s = Shape(x) m = Neg(s) y = Div(m, d)", d=4),
        noise(9),
        [-2],
    ),
}


@pytest.mark.parametrize("name", OTHERS_FAULTS)
def test_what_other_importers_got_wrong_is_right(name, device, tmp_path):
    (text, opset, weights), x, expected = OTHERS_FAULTS[name]
    found = opweld.open_engine(write(tmp_path, text, opset, **weights), device=device).run(x=x)["y"]
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 1e-6)


TOKENS = "float[b,n,16] x"
IMAGE = "float[b,4,h,w] x"
NORM = {"g": noise(16), "c": noise(16) / 2}

AS_IN_ONNX_RUNTIME = {
    "old attributes": case(
        IMAGE,
        "y",
        """a = Slice<starts=[1], ends=[-1], axes=[2]>(x)
        p = Pad<pads=[0,0,1,2,0,0,2,1], mode="reflect">(a)
        k = Clip<min=-0.5>(p) u = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(k)
        l, r = Split<axis=1, split=[1,3]>(u) s = ReduceSum<axes=[1]>(r) t, i = TopK<k=2>(s)
        y = Unsqueeze<axes=[0]>(t)""",
        7,
    ),
    "resize of opset 10": case(IMAGE, "y", "y = Resize(x, s)", 10, s=floats(1, 1, 0.6, 1.7)),
    "resize to another's size": case(
        f"{IMAGE}, float[b,4,p,q] other",
        "y, z",
        """s = Shape(other) y = Resize<mode="cubic">(x, "", "", s) t = Shape(x)
        z = Resize<mode="linear", antialias=1>(other, "", "", t)""",
    ),
    "same padding": case(
        IMAGE,
        "y, z",
        """y = Conv<auto_pad="SAME_UPPER", strides=[2,3], group=2>(x, k)
        z = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[3,2], strides=[2,2]>(x)""",
        k=noise(6, 2, 3, 4),
    ),
    "convolutions along one axis": case(
        "float[b,4,n] x",
        "y",
        """a = Conv<pads=[4,0], dilations=[2]>(x, k, c)
        y = ConvTranspose<strides=[3], pads=[1,2], group=2>(a, k)""",
        k=noise(4, 4, 3),
        c=noise(4),
    ),
    "convolutions along three axes": case(
        "float[b,4,d,h,w] x",
        "y",
        """a = Conv<pads=[1,1,0,1,0,1], strides=[2,1,2]>(x, k, c)
        t = ConvTranspose<strides=[2,2,1], output_padding=[1,0,0]>(a, k, c)
        y = AveragePool<kernel_shape=[2,2,2]>(t)""",
        k=noise(4, 4, 3, 2, 2),
        c=noise(4),
    ),
    "slices backwards": case(
        TOKENS,
        "y",
        "y = Slice(x, a, z, axes, by)",
        a=[-2, 99],
        z=[-LONGEST, 3],
        axes=[1, 2],
        by=[-2, -3],
    ),
    "extents from the data": case(
        TOKENS,
        "y, u, counts",
        """big = Greater(x, one) at = NonZero(big) rows = Transpose(at) picked = GatherND(x, rows)
        twice = Add(picked, picked) y = ScatterND(x, rows, twice)
        whole = Floor(picked) u, first, inverse, counts = Unique(whole)""",
        one=np.float32(1),
    ),
    "a range as long as a value": case(
        "int64[n] x",
        "y",
        "top = ReduceSum<keepdims=0>(x) r = Range(zero, top, one) y = Mul(r, r)",
        zero=0,
        one=1,
    ),
    "long sorts": case(
        "float[b,3000] x",
        "y, i, z, j",
        "y, i = TopK(x, k) z, j = TopK<largest=0>(x, all)",
        k=[5],
        all=[3000],
    ),
    "suppression": case(
        "float[b,300,4] boxes, float[b,3,300] scores",
        "y",
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)",
        most=[40],
        overlap=floats(0.2),
        least=floats(-0.5),
    ),
    "einsum": case(
        f"{TOKENS}, float[b,m,16] z",
        "y",
        'y = Einsum<equation="bik,bjk,kl->blij">(x, z, k)',
        k=noise(16, 3),
    ),
    "recurrent layers": case(
        "float[n,b,6] x, int32[b] lengths",
        "y, h, c, z",
        """y, h, c = LSTM<hidden_size=4, direction="bidirectional">(x, k, r, bias)
        z = GRU<hidden_size=4, direction="reverse", linear_before_reset=1>(x, gk, gr)""",
        k=noise(2, 16, 6),
        r=noise(2, 16, 4),
        bias=noise(2, 32),
        gk=noise(1, 12, 6),
        gr=noise(1, 12, 4),
    ),
    "transforms": case(
        "float[b,n,1] x, float[b,200,1] long",
        "y, z",
        "y = DFT(x) z = STFT(long, step, window)",
        step=7,
        window=noise(20),
    ),
    "integers with zero points": case(
        "uint8[b,n,40] x",
        "y",
        "y = MatMulInteger(x, k, zero, zeros)",
        k=codes(40, 24),
        zero=np.uint8(7),
        zeros=codes(24),
    ),
    "a sequence": case(
        TOKENS,
        "y",
        """s = SplitToSequence<axis=2>(x, size) last = SequenceAt(s, at)
        t = SequenceInsert(s, last, zero) y = ConcatFromSequence<axis=1>(t)""",
        size=4,
        at=-1,
        zero=0,
    ),
    "a loop whose state grows until the data ends it": case(
        "float[n] x",
        "y, sums",
        """y, sums = Loop<body = turn (int64 i, bool go, float[?] all)
            => (bool more, float[?] next, float sum) {
            half = Mul(x, x) next = Concat<axis=0>(all, half) sum = ReduceSum<keepdims=0>(next)
            more = Less(sum, enough) }>(limit, yes, x)""",
        limit=9,
        yes=True,
        enough=np.float32(8),
    ),
    "a branch in a scan": case(
        "float[n,4] x",
        "y, steps",
        """y, steps = Scan<num_scan_inputs=1, body = turn (float[4] s, float[4] row)
            => (float[4] t, float[4] u) {
            sum = ReduceSum<keepdims=0>(row) up = Greater(sum, zero)
            t = If<then_branch = a () => (float[4] p) { p = Add(s, row) },
                   else_branch = b () => (float[4] q) { q = MatMul(s, k) }>(up)
            u = Tanh(t) }>(start, x)""",
        zero=np.float32(0),
        start=noise(4),
        k=noise(4, 4),
    ),
    "branches of different extents": case(
        "float[n,m] x, bool c",
        "y",
        """z = If<then_branch = a () => (p) { p = Concat<axis=1>(x, x) },
                  else_branch = b () => (q) { q = Transpose(x) }>(c) y = Softmax(z)""",
    ),
    "Attention of com.microsoft": case(
        f"{TOKENS}, int32[b,n] mask",
        "y, z",
        """y = com.microsoft.Attention<num_heads=2>(x, k, c, mask)
        z = com.microsoft.Attention<num_heads=4, unidirectional=1>(x, k, c)""",
        k=noise(16, 48) / 4,
        c=noise(48),
    ),
    "MultiHeadAttention": case(
        f"{TOKENS}, float[b,m,16] z, float[b,2,p,8] past",
        "y, keys, values",
        """y, keys, values =
        com.microsoft.MultiHeadAttention<num_heads=2>(x, z, z, c, "", "", past, past)""",
        c=noise(48),
    ),
    "EmbedLayerNormalization": case(
        "int32[b,n] ids, int32[b,n] kinds",
        "y",
        "y, sums = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, types, g, c)",
        words=noise(3, 16),
        places=noise(50, 16),
        types=noise(4, 16),
        **NORM,
    ),
    "fused norms": case(
        f"{TOKENS}, float[b,n,16] skip",
        "y, z, sum, w",
        """y = com.microsoft.SkipLayerNormalization(x, skip, g, c, g)
        z, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, g)
        w = SimplifiedLayerNormalization(x, g)""",
        **NORM,
    ),
    "fused activations": case(
        TOKENS,
        "y, z, w, v",
        """y = com.microsoft.BiasGelu(x, c) z = com.microsoft.FastGelu(x, g)
        w = com.microsoft.QuickGelu(x) v = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, y)""",
        **NORM,
    ),
    "RotaryEmbedding of com.microsoft": case(
        f"{TOKENS}, int64[b,n] at",
        "y, z",
        """y = com.microsoft.RotaryEmbedding(x, at, cos, sin)
        z = com.microsoft.RotaryEmbedding<interleaved=1>(x, first, cos, sin)""",
        cos=np.cos(noise(50, 4)),
        sin=np.sin(noise(50, 4)),
        first=[3],
    ),
    "MatMulNBits": case(
        "float[b,n,40] x",
        "y, z",
        """y = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, k, scales, zeros)
        z = com.microsoft.MatMulNBits<K=40, N=6, bits=4, block_size=16>(x, k, scales)""",
        k=codes(6, 3, 8),
        scales=noise(6, 3),
        zeros=codes(6, 2),
    ),
}


def written(name, folder):
    text, opset, weights = AS_IN_ONNX_RUNTIME[name]
    path = write(folder, text, opset, **weights)
    return path, [inputs_for(path, turn) for turn in range(3)]


@pytest.mark.parametrize("name", AS_IN_ONNX_RUNTIME)
def test_operators_on_free_axes_give_what_onnx_runtime_does(name, device, tmp_path):
    path, input_sets = written(name, tmp_path)
    check(path, device, *input_sets)


@pytest.mark.parametrize("name", AS_IN_ONNX_RUNTIME)
def test_they_are_saved_and_exported(name, tmp_path):
    path, input_sets = written(name, tmp_path)
    opweld.open_engine(path, device="cpu").save(tmp_path / "saved.engine")
    [exported] = opweld.export_onnx(path, tmp_path / "exported.onnx")
    engine = opweld.open_engine(tmp_path / "saved.engine", device="cpu")
    assert_as_in_onnx_runtime(engine, path, *input_sets)
    assert_as_in_onnx_runtime(engine, exported, *input_sets)


def test_a_local_function_takes_its_callers_attributes(device, tmp_path):
    text = """(float[n] x) => (y) { a = local.Leak<slope=0.5>(x) y = local.Leak(a) }
    <domain: "local", opset_import: ["": 20]>
    Leak <slope: float = 0.1> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }"""
    engine = opweld.open_engine(write(tmp_path, text), device=device)
    np.testing.assert_allclose(engine.run(x=floats(-20, 3))["y"], [-1, 3], 1e-6)


def test_random_numbers_follow_their_seed_and_differ_from_run_to_run(device, tmp_path):
    text = """(float[n] x) => (y, z) { y = RandomNormalLike<seed=1.0, mean=3.0, scale=2.0>(x)
                                      z = RandomUniformLike<seed=2.0, low=-1.0>(x) }"""
    path = write(tmp_path, text)
    x = noise(100_000)
    engine = opweld.open_engine(path, device=device)
    first, second = engine.run(x=x), engine.run(x=x)
    moments = first["y"].mean(), first["y"].std(), first["z"].mean(), first["z"].std()
    np.testing.assert_allclose(moments, [3, 2, 0, 3**-0.5], atol=0.03)
    assert abs(np.corrcoef(first["y"], second["y"])[0, 1]) < 0.02
    again = opweld.open_engine(path, device=device).run(x=x)
    np.testing.assert_array_equal(again["y"], first["y"])


def test_padding_that_the_graph_works_out_leaves_simple_extents(tmp_path):
    # As in ports of TensorFlow's models: max(2 * ceil(n / 2) + 1 - n, 0), for each of many layers.
    layer = """n{0} = Shape<start=2>(a{0}) up{0} = Add(n{0}, one) half{0} = Div(up{0}, two)
        even{0} = Mul(half{0}, two) odd{0} = Add(even{0}, one) lack{0} = Sub(odd{0}, n{0})
        some{0} = Max(lack{0}, zero) pads{0} = Concat<axis=0>(zeros, some{0})
        padded{0} = Pad(a{0}, pads{0}) a{1} = Conv<strides=[2]>(padded{0}, k) """
    body = "".join(layer.format(i, i + 1) for i in range(5))
    numbers = {"zero": [0], "one": [1], "two": [2], "zeros": [0] * 5}
    path = write(tmp_path, f"(float[1,2,n] a0) => (a5) {{ {body} }}", k=noise(2, 2, 3), **numbers)
    engine = check(path, "cpu", *({"a0": noise(1, 2, n)} for n in (1, 32, 45)))
    assert engine.steps().splitlines()[-1].endswith("f32[1,2,cdiv(n, 32)]")


def test_tuning_does_not_multiply_its_guesses_of_extents_from_the_data(device, tmp_path):
    text = "(float[3] x, int64[5] s) => (y) { a = Expand(x, s) y = MatMul(a, k) }"
    path = write(tmp_path, text, k=noise(2, 3, 4))
    check(path, device, {"x": noise(3), "s": [2, 3, 2, 5, 3]})


def test_an_index_outside_its_axis_is_an_error(device, tmp_path):
    text = "(float[n,2] x, int64[m,2] at) => (y) { y = GatherND(x, at) }"
    engine = opweld.open_engine(write(tmp_path, text), device=device)
    with refused("index"):
        engine.run(x=noise(3, 2), at=np.array([[0, 2]]))
