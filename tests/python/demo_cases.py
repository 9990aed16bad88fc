"""Calls of every operator of the example pack, with PyTorch's own answers."""

import torch
from torch.nn import functional


def pooled(x, mask, normalize=True):
    mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
    return functional.normalize(mean) if normalize else mean


def demo_cases(device="cpu"):
    """By name: the inputs, the attributes, and the outputs."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, 3, 5, 6, generator=generator).to(device)
    mask = (x[0, :, :, 0] > -0.5).int()
    sparse, row = x[0, 0].relu(), x[0, 0, 0]
    return {
        "add_scalar": ([x], {"value": 2.5}, [x + 2.5]),
        "circ_pad": ([x], {"pads": [1, 1, 2, 0]}, [functional.pad(x, [1, 1, 2, 0], "circular")]),
        "inplace_add": ([x.clone()], {"value": 2.0}, [x + 2]),
        "masked_mean_pool": ([x[1], mask], {}, [pooled(x[1], mask)]),
        "non_zero": ([sparse], {}, [sparse.nonzero(), sparse.count_nonzero()]),
        "normalize_channels": ([x], {}, [functional.normalize(x), x.norm(dim=1)]),
        "scaled_rms_norm": ([x, row], {}, [functional.rms_norm(x, [6], 1 + row, 1e-6)]),
        "swiglu": ([x, row], {}, [functional.silu(x) * row]),
    }


NAMES = list(demo_cases())


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]
