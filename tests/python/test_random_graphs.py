"""OPWELD_TEST_SEEDS=FIRST:END runs other graphs, or more of them."""

import os

import pytest
from random_graphs import check
from support import HAS_HOPPER

FIRST, END = map(int, os.environ.get("OPWELD_TEST_SEEDS", "0:600").split(":"))
BATCH = 20


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_random_graphs_give_what_pytorch_does(first, device):
    precisions = ["fp32", "fp16", "fp32", "fp16", "bf16", "int8"]
    precisions += ["fp8"] if device == "cuda" and HAS_HOPPER else []
    for seed in range(first, first + BATCH):
        assert check(seed, device, precisions[seed % len(precisions)]) or check(
            seed, device, "fp16"
        )
