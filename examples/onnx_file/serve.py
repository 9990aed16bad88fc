"""Answers many requests through a batcher, first with futures and then with asyncio."""

import asyncio

import numpy as np

import opweld

engine = opweld.open_engine("model.engine")
requests = [np.full((1, 16), token) for token in range(100)]

with opweld.Batcher(engine) as batcher:
    futures = [batcher.submit(input_ids=ids) for ids in requests]
    logits = [future.result()["logits"] for future in futures]
    print(batcher.stats())


async def classify(batcher: opweld.Batcher, ids: np.ndarray) -> np.ndarray:
    outputs = await asyncio.wrap_future(batcher.submit(input_ids=ids))
    return outputs["logits"]


with opweld.Batcher(engine) as batcher:
    np.testing.assert_allclose(asyncio.run(classify(batcher, requests[7])), logits[7], atol=1e-5)
