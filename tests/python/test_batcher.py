import asyncio
import concurrent.futures
import functools
import gc
import subprocess
import sys
import threading

import numpy as np
import onnx_models
import pytest
import torch
from support import command, refused, relative_error, save_small_bert
from test_families import save_sentence_model

import opweld
from opweld import ops

RANDOM = np.random.default_rng(0)


def texts(count, longest=40):
    return [RANDOM.integers(2, 50, (1, RANDOM.integers(1, longest + 1))) for _ in range(count)]


def engine_of(function, device="cpu", shape=(("rows", 1, 4, 8), 3)):
    def define(graph):
        graph.output("y", function(graph.input("x", "f32", shape)))

    return opweld.open_engine(define, device=device)


def assert_as_alone(engine, batcher, requests, tolerance=1e-4):
    futures = [batcher.submit(**request) for request in requests]
    for request, future in zip(requests, futures, strict=True):
        expected = engine.run(**request)
        assert list(future.result()) == list(expected)
        for name, found in future.result().items():
            assert relative_error(found, expected[name]) < tolerance


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sentences")
    save_sentence_model(path, ["Pooling", "Normalize"], pooling_mode=["cls", "max", "mean"])
    return path


@pytest.mark.parametrize("skip_padding", [False, True])
def test_texts_of_any_length_get_what_they_would_alone(folder, device, skip_padding):
    precision, tolerance = ("fp32", 1e-4) if device == "cpu" else ("fp16", 1e-2)
    engine = opweld.open_engine(
        folder, device=device, precision=precision, skip_padding=skip_padding
    )
    requests = [{"input_ids": ids} for ids in texts(300)]
    for request in requests[::3]:
        request["token_type_ids"] = request["input_ids"].astype("int32") % 2
    for request in requests[::5]:
        request["attention_mask"] = np.arange(request["input_ids"].size)[None] % 3 != 1
    requests.append({"input_ids": RANDOM.integers(50, size=(30, 7))})
    with opweld.Batcher(engine) as batcher:
        assert (batcher.batching_obstacle, batcher.padding_obstacle) == ("", "")
        # The later rounds replay graphs.
        for _ in range(3):
            assert_as_alone(engine, batcher, requests, tolerance)
    assert batcher.stats().batches < batcher.stats().completed == 903


def test_rows_that_only_make_up_a_packed_batch_change_nothing(folder, device):
    packed = opweld.open_engine(
        folder, device=device, skip_padding=True, shapes={"input_ids": "6x1:6x8:9x40"}
    )
    with opweld.Batcher(packed) as batcher:
        assert (batcher.batching_obstacle, batcher.padding_obstacle) == ("", "")
        assert_as_alone(
            opweld.open_engine(folder, device=device),
            batcher,
            [{"input_ids": ids} for ids in texts(40)],
        )


def test_a_bad_request_fails_alone_as_it_would_in_run(folder, device):
    engine = opweld.open_engine(folder, device=device, skip_padding=True)
    ids = np.ones((1, 4), "int64")
    bad = [
        {"input_ids": ids * 50},
        {"input_ids": -ids},
        {"input_ids": np.ones((1, 41), "int64")},
        {"input_ids": ids[0]},
        {"input_ids": ids[:0]},
        {"input_ids": ids * 0.5},
        {"input_ids": ids, "attention_mask": ids[:, :2]},
        {"input_ids": ids, "attention_mask": ids.repeat(2, 0)},
        {"input_ids": "text"},
        {"words": ids},
        {},
    ]
    with opweld.Batcher(engine, outputs=["sentence_embedding"]) as batcher:
        sent = [
            (
                request,
                batcher.submit(**request),
                [(x, batcher.submit(input_ids=x)) for x in texts(9)],
            )
            for request in bad
        ]
    for request, future, others in sent:
        with refused(str(future.exception())):
            engine.run(**request)
        assert isinstance(future.exception(), opweld.Error)
        for x, other in others:
            [found] = other.result().values()
            assert relative_error(found, engine.run(input_ids=x)["sentence_embedding"]) < 1e-4


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - ops.reduce_mean(x, axes=[0]), "reduces the first axis"),
        (lambda x: x / opweld.maximum(ops.reduce_max(x), 2.0), "reduces the first axis"),
        (lambda x: ops.softmax(x, axis=0), "works along the first axis"),
        (lambda x: x[::-1] + 1, "works along the first axis"),
        (lambda x: x @ x.transpose([1, 0]) @ x, "pairs each row with the others"),
        (lambda x: x.transpose([1, 0]), "y is [3,rows], so it has no row for each input row"),
        (lambda x: ops.concat(x, x, axis=0), "y has no row for each input row"),
        (lambda x: x.transpose([1, 0]).reshape(x.shape), "otherwise in a batch than alone"),
        (lambda x: x / x.shape[0], "otherwise in a batch than alone"),
    ],
)
def test_an_engine_that_mixes_rows_serves_one_request_at_a_time(function, reason, device):
    engine = engine_of(function, device)
    requests = [{"x": RANDOM.uniform(1, 9, (2 + i % 3, 3)).astype("float32")} for i in range(30)]
    with opweld.Batcher(engine) as batcher:
        assert reason in batcher.batching_obstacle
        assert_as_alone(engine, batcher, requests)
        with refused("outside the engine's range"):
            batcher.submit(x=np.ones((9, 3), "float32")).result()


def test_an_engine_of_fixed_shapes_serves_one_request_at_a_time():
    engine = engine_of(lambda x: x + 1, shape=(2, 3))
    with opweld.Batcher(engine) as batcher:
        assert batcher.batching_obstacle == "no input has a range on its first axis"
        assert_as_alone(engine, batcher, [{"x": np.full((2, 3), i, "float32")} for i in range(9)])


@pytest.mark.parametrize("skip_padding", [False, True])
@pytest.mark.parametrize("pooling", ["mean", "last", "pack"])
def test_texts_are_padded_only_if_the_mask_hides_it(folder, demo, pooling, skip_padding):
    model = opweld.Model(folder)

    def pooled(graph):
        x = model.define(graph)["last_hidden_state"]
        pools = {
            "mean": lambda: ops.reduce_mean(x, axes=[1]),
            "last": lambda: x[:, -1],
            "pack": lambda: demo.masked_mean_pool(x, graph["attention_mask"]),
        }
        graph.output("y", pools[pooling]())

    engine = opweld.open_engine(
        pooled, weights=model.weights, device="cpu", skip_padding=skip_padding
    )
    with opweld.Batcher(engine) as batcher:
        obstacle = "" if pooling == "pack" else "y changed with padding that attention_mask hides"
        assert (batcher.batching_obstacle, batcher.padding_obstacle) == ("", obstacle)
        assert_as_alone(engine, batcher, [{"input_ids": ids} for ids in texts(60, 9)])


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_encoder_is_joined_and_padded(tmp_path, dynamo):
    onnx_models.bert().export(tmp_path / "bert.onnx", dynamo)
    engine = opweld.open_engine(tmp_path / "bert.onnx", device="cpu")
    requests = [{"input_ids": ids, "attention_mask": ids * 0 + 1} for ids in texts(80)]
    requests[7]["attention_mask"] *= 0
    with opweld.Batcher(engine) as batcher:
        assert (batcher.batching_obstacle, batcher.padding_obstacle) == ("", "")
        futures = [batcher.submit(**request) for request in requests]
    for request, future in zip(requests, futures, strict=True):
        for name, expected in engine.run(**request).items():
            np.testing.assert_allclose(future.result()[name], expected, atol=1e-4)


def test_an_input_with_no_rows_is_never_taken_from_another_request(device):
    def scaled(graph):
        x = graph.input("x", "f32", [("rows", 1, 4, 8), 3])
        graph.output("y", x * graph.input("scale", "f32", [3]))

    engine = opweld.open_engine(scaled, device=device)
    x = np.ones((1, 3), "float32")
    with opweld.Batcher(engine) as batcher:
        assert batcher.batching_obstacle == ""
        assert_as_alone(
            engine, batcher, [{"x": x * i, "scale": x[0] + i % 3} for i in range(1, 99)]
        )


def test_inputs_are_copied_and_outputs_are_arrays_like_them(device):
    with opweld.Batcher(engine_of(lambda x: x + 1, device)) as batcher:
        x = torch.zeros(3, 2, device=device)
        futures = [batcher.submit(x=x.add_(1).T) for _ in range(50)]
    for i, future in enumerate(futures):
        assert torch.equal(future.result()["y"], torch.full((2, 3), i + 2.0, device=device))


def test_callers_may_be_threads_or_coroutines(folder):
    engine = opweld.open_engine(folder, device="cpu", skip_padding=True)
    ids = texts(1)[0]
    with opweld.Batcher(engine, outputs=["sentence_embedding"]) as batcher:
        future = batcher.submit(input_ids=ids)
        embedding = future.result()["sentence_embedding"]
    assert isinstance(future, concurrent.futures.Future)
    assert np.array_equal(embedding, engine.run(input_ids=ids)["sentence_embedding"])

    async def embed(ids):
        outputs = await asyncio.wrap_future(batcher.submit(input_ids=ids))
        return outputs["sentence_embedding"]

    async def embed_all():
        return await asyncio.gather(*map(embed, requests))

    requests = texts(100)
    with (
        opweld.Batcher([engine, engine]) as batcher,
        concurrent.futures.ThreadPoolExecutor(8) as pool,
    ):
        threaded = pool.map(lambda ids: batcher.submit(input_ids=ids).result(), requests)
        for ids, awaited, outputs in zip(requests, asyncio.run(embed_all()), threaded, strict=True):
            expected = engine.run(input_ids=ids)["sentence_embedding"]
            assert relative_error(awaited, expected) < 1e-4
            assert relative_error(outputs["sentence_embedding"], expected) < 1e-4


def test_every_future_ends_though_the_queue_fills_and_requests_are_cancelled(folder):
    batcher = opweld.Batcher(opweld.open_engine(folder, device="cpu"), max_waiting=5)
    submit = functools.partial(batcher.submit, input_ids=np.ones((256, 40), "int64"))
    with pytest.raises(opweld.QueueFull, match="max_waiting= allows 5"):
        futures = []
        for _ in range(10_000):
            futures.append(submit())
    assert futures[-1].cancel() and futures[-1].cancelled()
    with pytest.raises(concurrent.futures.CancelledError):
        futures[-1].result()
    batcher.close(cancel=True)
    assert not concurrent.futures.wait(futures, timeout=0).not_done
    stats = batcher.stats()
    assert (stats.submitted, stats.refused, stats.failed) == (len(futures), 1, 0)
    assert stats.cancelled == sum(future.cancelled() for future in futures)
    with refused("the batcher is closed"):
        submit()


def test_a_batcher_that_is_dropped_finishes_and_leaves_no_thread():
    threads = threading.active_count()
    future = opweld.Batcher(engine_of(lambda x: x + 1)).submit(x=np.ones((1, 3), "float32"))
    gc.collect()
    assert future.result(0)["y"].tolist() == [[2, 2, 2]]
    assert threading.active_count() == threads


def test_a_program_may_exit_with_requests_under_way(folder):
    script = f"""
import numpy, opweld
batcher = opweld.Batcher(opweld.open_engine("{folder}", device="cpu"))
for _ in range(500):
    future = batcher.submit(input_ids=numpy.ones((1, 40), "int64"))
future.add_done_callback(lambda done: print(len(done.result())))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"


def test_options_that_do_not_fit_are_refused():
    engine = engine_of(lambda x: x + 1)
    for options, text in [
        ({"outputs": ["z"]}, "the engine has no output z; it has y"),
        ({"pad": {"x": 0}}, "pad= names x, which is f32[rows,3]"),
        ({"max_waiting": 0}, "max_waiting= must be 1 or more, but is 0"),
    ]:
        with refused(text):
            opweld.Batcher(engine, **options)
    with refused("must be of one model"):
        opweld.Batcher([engine, engine_of(lambda x: x + 2)])


@pytest.mark.parametrize(
    "load",
    [["--concurrency", 20, "--cancel", 0.1], ["--rate", 4000], ["--concurrency", 3, "--unbatched"]],
)
def test_bench_offers_load_and_accounts_for_every_request(tmp_path, device, load):
    save_small_bert(tmp_path)
    shared = ["--device", device, "--lengths", "2:40", "--requests", 300, "--bad", 0.1]
    report = command("bench", tmp_path, *shared, *load)
    assert report["completed"] + report["failed"] + report["cancelled"] == report["offered"] == 300
    assert 0 < report["failed"] < report["completed"]
    assert 0 < report["p50_us"] <= report["p99_us"] <= report["max_us"]
    assert report["requests_per_second"] == pytest.approx(report["completed"] / report["seconds"])
    assert "need --rate or --concurrency" in command("bench", tmp_path, *shared, status=2)["error"]


def test_a_pytorch_program_is_joined_though_it_was_exported_for_two_rows_or_more():
    module = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Softmax(-1)).eval()
    rows = {0: torch.export.Dim("rows", min=2, max=8)}
    engine = opweld.open_engine(
        torch.export.export(module, (torch.ones(4, 3),), dynamic_shapes=(rows,)), device="cpu"
    )
    x = torch.randn(21, 3)
    with opweld.Batcher(engine) as batcher:
        futures = [batcher.submit(input=part) for part in x.split([1, 3, 17])]
    found = torch.cat([y for future in futures for y in future.result().values()])
    assert relative_error(found, module(x).detach()) < 1e-5
