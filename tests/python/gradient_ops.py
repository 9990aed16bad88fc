"""Operators in Python and Triton that have gradients, examples and references."""

import numpy as np
import torch
import triton
import triton.language as tl

import opweld.plugin as trtp
from opweld.plugin import TensorDesc


@triton.jit
def gate_kernel(x, gain, y, count, shift):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    values = tl.load(x + i, i < count) + shift
    tl.store(y + i, values * values * tl.load(gain + i, i < count), i < count)


@triton.jit
def gate_grad_kernel(x, gain, grad_y, grad_x, grad_gain, count, shift):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    values, given = tl.load(x + i, i < count) + shift, tl.load(grad_y + i, i < count)
    tl.store(grad_x + i, 2 * values * tl.load(gain + i, i < count) * given, i < count)
    tl.store(grad_gain + i, values * values * given, i < count)


def on_elements(kernel, tensors, shift):
    count = tensors[0].shape_expr.numel()
    return trtp.launch_triton(kernel, (trtp.cdiv(count, 256),), *tensors, count, shift)


@trtp.register("learn::gate", outputs=["y"], gradient="learn::gate_grad")
def gate(x: TensorDesc, gain: TensorDesc, shift: float = 0.5) -> TensorDesc:
    return x.like()


@trtp.register("learn::gate_grad", outputs=["grad_x", "grad_gain"])
def gate_grad(
    x: TensorDesc, gain: TensorDesc, grad_y: TensorDesc, shift: float
) -> tuple[TensorDesc, TensorDesc]:
    return x.like(), gain.like()


@trtp.aot_impl("learn::gate")
def gate_on_gpu(x, gain, shift, outputs):
    return on_elements(gate_kernel, [x, gain, *outputs], shift)


@trtp.aot_impl("learn::gate_grad")
def gate_grad_on_gpu(x, gain, grad_y, shift, outputs):
    return on_elements(gate_grad_kernel, [x, gain, grad_y, *outputs], shift)


@trtp.cpu_impl("learn::gate")
def gate_on_cpu(x, gain, shift, outputs):
    np.asarray(outputs[0])[...] = (np.asarray(x) + shift) ** 2 * np.asarray(gain)


@trtp.cpu_impl("learn::gate_grad")
def gate_grad_on_cpu(x, gain, grad_y, shift, outputs):
    values, given = np.asarray(x) + shift, np.asarray(grad_y)
    np.asarray(outputs[0])[...] = 2 * values * np.asarray(gain) * given
    np.asarray(outputs[1])[...] = values * values * given


trtp.example("learn::gate", x="f32[n=0:3000]", gain="f32[n] in 0.5..2", shift=0.25)


@trtp.reference("learn::gate")
def expected_gate(x, gain, shift):
    return (x + shift).square() * gain


trtp.example("learn::gate_grad", x="f32[n]", gain="f32[n]", grad_y="f32[n]", shift=-1.0)


@trtp.reference("learn::gate_grad")
def expected_gate_grad(x, gain, grad_y, shift):
    inputs = x.requires_grad_(), gain.requires_grad_()
    return torch.autograd.grad(expected_gate(*inputs, shift), inputs, grad_y)


trtp.freeze_for("learn::gate", x="f32[?]", gain="f32[?]")
trtp.freeze_for("learn::gate", x="f32[?, ?]", gain="f32[?, ?]")
trtp.freeze_for("learn::gate_grad", x="f32[?]", gain="f32[?]", grad_y="f32[?]")
