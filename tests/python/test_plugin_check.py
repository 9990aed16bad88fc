"""Checking operators that are declared in Python."""

import itertools
import json
import shlex
import subprocess
import sys

import gradient_ops  # noqa: F401
import numpy as np
import pytest
import torch
import triton_ops
from support import DEMO_PACK, ROOT, command, needs_gpu, refused

import opweld.plugin as trtp
from opweld.plugin import TensorDesc

numbers = itertools.count()


def declare(body=None, **example):
    """An operator that should give x times `factor`."""
    space = f"checked{next(numbers)}"
    name = f"{space}::scale"

    @trtp.register(name)
    def describe(x: TensorDesc, factor: float = 3) -> TensorDesc:
        return x.like()

    @trtp.cpu_impl(name)
    def on_cpu(x, factor, outputs):
        (body or sound)(np.asarray(x), factor, np.asarray(outputs[0]))

    trtp.reference(name)(lambda x, factor: x * factor)
    if example:
        trtp.example(name, **example)
    return getattr(trtp.op, space).scale


def sound(x, factor, y):
    y[...] = x * factor


def failures(report):
    return [row["failure"] for row in report.json["rows"] if not row["ok"]]


def test_sound_operators_pass_against_pytorch(device):
    report = trtp.check(trtp.op.learn, device=device)
    assert report
    tactics = ["cpu_impl"] if device == "cpu" else ["aot_impl", "aot_impl aligned"]
    assert [(row["operator"], row["tactic"]) for row in report.json["rows"]] == list(
        itertools.product(["learn::gate", "learn::gate_grad"], tactics)
    )
    assert all(row["runs"] >= 2 for row in report.json["rows"])
    assert f"rows passed on {device}" in str(report)
    other = "aot_impl" if device == "cpu" else "cpu_impl"
    assert {each["tactic"] for each in report.json["not_run"]} == {other}


def overrun(x, factor, y):
    sound(x, factor, y)
    np.lib.stride_tricks.as_strided(y, [y.size + 1], [y.itemsize])[-1] = 0


FAULTS = {
    "but the reference gives": lambda x, factor, y: sound(x, 3, y),
    "unwritten: element": lambda x, factor, y: sound(x[:, :32], factor, y[:, :32]),
    "overrun: it wrote 4 bytes past the end of output0": overrun,
    "ZeroDivisionError": lambda x, factor, y: 1 / 0,
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_body_is_caught(message):
    report = trtp.check(declare(FAULTS[message], x="f32[?, ?]", factor=2), device="cpu")
    assert not report
    [failure] = failures(report)
    assert message in failure


def test_examples_give_the_types_the_extents_and_the_elements():
    seen = []

    def body(x, factor, y):
        seen.append(x.copy())
        sound(x, factor, y)

    op = declare(body, x="f16|f32|i32[n, 3, n=2:9] in 5..7")
    trtp.reference(op.plugin_id)(lambda x: 3 * x)
    report = trtp.check(op, device="cpu")
    assert report
    assert [row["types"] for row in report.json["rows"]] == ["f16", "f32", "i32"]
    assert {x.shape for x in seen} > {(2, 3, 2), (9, 3, 9)}
    assert all(x.shape[0] == x.shape[2] and x.min() >= 5 and x.max() <= 7 for x in seen)


def test_a_size_and_an_output_in_place_are_compared():
    @trtp.register("sized::positives")
    def describe(x: TensorDesc) -> tuple[TensorDesc, TensorDesc, TensorDesc]:
        size = trtp.size_tensor(1, x.shape_expr[0])
        return trtp.from_shape_expr([size.expr()], x.dtype), size, x.aliased()

    @trtp.cpu_impl("sized::positives")
    def on_cpu(x, outputs):
        x = np.asarray(x)
        np.asarray(outputs[0])[: (x > 0).sum()] = x[x > 0]
        np.asarray(outputs[1])[...] = (x > 0).sum()
        x *= 2

    trtp.example("sized::positives", x="f32[?]")
    trtp.reference("sized::positives")(lambda x: (x[x > 0], (x > 0).sum(), x.mul_(2)))
    assert trtp.check(trtp.op.sized, device="cpu")
    trtp.reference("sized::positives")(lambda x: (x[x >= 0], (x >= 0).sum(), x * 2))
    assert "but the reference gives" in failures(trtp.check(trtp.op.sized, device="cpu"))[0]


def test_what_cannot_be_checked_fails_with_the_reason():
    assert failures(trtp.check(declare(), device="cpu")) == ["it needs an example()"]
    op = declare(x="f32[4, 2]")
    for reference, message in [
        (lambda x: x.T, "it gives float32[2, 4] for output 0, which is declared as float32[4, 2]"),
        (lambda x: (x, x), "it gives 2 results for 1 outputs"),
    ]:
        trtp.reference(op.plugin_id)(reference)
        assert failures(trtp.check(op, device="cpu")) == [
            f"the reference: {op.plugin_id}: {message}"
        ]
    with refused("has none of the operators", op.plugin_id):
        trtp.check(op, pack=DEMO_PACK)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({}, "missing a required argument: 'x'"),
        ({"x": "f32"}, "state the input x as"),
        ({"x": "f32[n=]"}, "'n=' is not an extent"),
        ({"x": "f32[9:2]"}, "9"),
        ({"x": "f32[n=1:3, n=2]"}, "the extent n has two ranges"),
        ({"x": "f32[2] in 3..1"}, "cannot lie in 3..1"),
        ({"x": "f32[2]", "factor": "big"}, "the attribute factor"),
    ],
)
def test_a_bad_example_is_refused_at_once(example, message):
    with refused("an example", message):
        trtp.example(declare().plugin_id, **example)


def check_command(*arguments, status=0):
    line = [sys.executable, "-m", "opweld.check", *map(str, arguments), "--json"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


ADD_SCALAR = """
import opweld.plugin as trtp

@trtp.register("demo::add_scalar")
def describe(x: trtp.TensorDesc, value: float = 1) -> trtp.TensorDesc:
    return x.like()

@trtp.cpu_impl("demo::add_scalar")
def on_cpu(x, value, outputs):
    import numpy as np
    np.asarray(outputs[0])[...] = np.asarray(x) + abs(value)

trtp.example("demo::add_scalar", x="f32|f64[?]", value=2)
trtp.example("demo::add_scalar", x="f16[?]", value=-2)
"""


def test_the_command_checks_a_pack_and_says_how_to_replay_a_failure(tmp_path, device):
    file = tmp_path / "my ops.py"
    file.write_text(ADD_SCALAR)
    options = ["--device", device, "--only", "demo::add_scalar"]
    report = check_command(file, "--pack", DEMO_PACK, *options, status=1)
    assert report.keys() == command("check", DEMO_PACK, *options).keys()
    wrong, right = report["rows"]
    assert [(row["types"], row["ok"]) for row in (wrong, right)] == [("f16", False), ("f32", True)]
    assert report["not_run"][0]["tactic"] == "example 1"
    [again] = check_command(*shlex.split(wrong["replay"])[3:], status=1)["rows"]
    assert again["failure"] == wrong["failure"]
    assert "python -m opweld.check" in command("check", file, status=2)["error"]


def test_the_example_passes_against_its_cpu_body(device):
    report = check_command(ROOT / "examples/triton_op/ops.py", "--device", device)
    assert {row["types"] for row in report["rows"]} == {"f16,f16", "f32,f32"}


@needs_gpu
def test_a_wrong_kernel_is_caught_on_cuda():
    op = declare(x="f32[1:2000]")

    @trtp.aot_impl(op.plugin_id)
    def misses_the_tail(x, factor, outputs):
        [count] = x.shape_expr
        arguments = x, outputs[0], count, count // 16 * 16, factor, 256, False
        return trtp.launch_triton(triton_ops.affine_kernel, [trtp.cdiv(count, 256)], *arguments)

    @trtp.impl(op.plugin_id)
    def ignores_the_stream(x, factor, outputs, stream):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.mul(torch.from_dlpack(x), factor, out=torch.from_dlpack(outputs[0]))
            torch.cuda.current_stream().synchronize()

    rows = {row["tactic"]: row for row in trtp.check(op, device="cuda").json["rows"]}
    assert "unwritten" in rows["aot_impl"]["failure"]
    assert "wrong stream" in rows["impl"]["failure"]
