"""PyTorch's fused forms of attention, some of which have no ONNX form, as plain operators.

The engine's rules find the attention again.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

#: The `mask_type` of a mask that is [batch, keys].
_OF_PADDING = 1


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True
        )
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _OF_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    shares = scores.softmax(-1)
    mixed = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return mixed, None
    return mixed, shares.mean(1) if averages_weights else shares


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (is_gelu, norms_first, epsilon), norms, linears = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
    )
    qkv_weight, qkv_bias, out_weight, out_bias = projections
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Any) -> Any:
        return _multi_head_attention(
            y,
            y,
            y,
            width,
            heads,
            qkv_weight,
            qkv_bias,
            out_weight,
            out_bias,
            mask,
            False,
            False,
            mask_type,
        )[0]

    def feed_forward(y: Any) -> Any:
        activate = functional.gelu if is_gelu else functional.relu
        return functional.linear(activate(functional.linear(y, *linears[:2])), *linears[2:])

    for block, norm in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], norm[0], norm[1], epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], norm[0], norm[1], epsilon)
    return x


_PLAIN_FORMS = {
    torch._native_multi_head_attention: _multi_head_attention,
    torch._transformer_encoder_layer_fwd: _encoder_layer,
}


@contextlib.contextmanager
def written_out(module: torch.fx.GraphModule) -> Iterator[None]:
    """Changes a graph of Dynamo's, which must then be traced in here."""
    for node in module.graph.nodes:
        node.target = _PLAIN_FORMS.get(node.target, node.target)
    module.recompile()
    was_narrow = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(was_narrow)
