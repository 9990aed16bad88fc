"""The cache, among processes that race, are killed, or have a bad disk."""

import itertools
import json
import os
import pty
import signal
import subprocess
import time
from fcntl import LOCK_EX, flock

import numpy as np
import pytest
from support import BUILD, command, save_small_bert

import opweld
from opweld import ops


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_small_bert(folder, num_hidden_layers=1)
    np.save(folder / "ids.npy", np.array([[1, 2, 3]]))
    return folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWELD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(*arguments, stderr=subprocess.PIPE, **faults):
    preload = {"LD_PRELOAD": str(BUILD / "tests/libfaulty_disk.so")} if faults else {}
    return subprocess.Popen(
        [BUILD / "opweld", *arguments, "--json"],
        env=os.environ | preload | {name: str(value) for name, value in faults.items()},
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
    )


def finish(process):
    report, warnings = process.communicate()
    assert process.returncode == 0, warnings
    return json.loads(report), warnings


def run(model, *more):
    return ["run", model, "--device", "cpu", "--input", f"input_ids={model}/ids.npy", *more]


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def engines(report):
    return [entry for entry in report["entries"] if entry["kind"] == "engines"]


def test_eight_processes_that_open_at_once_build_once(model, cache, device):
    build = ["build", model, "--device", device]
    key = command(*build, env=os.environ | {"OPWELD_CACHE_DIR": f"{cache}-other"})["key"]
    (cache / "engines").mkdir(parents=True)
    # All have missed the cache and are waiting before any may build.
    with (cache / f"engines/{key}.opweld-lock").open("w") as lock:
        flock(lock, LOCK_EX)
        terminals = [pty.openpty() for _ in range(8)]
        processes = [start(*build, stderr=slave) for _, slave in terminals]
        for master, _ in terminals:
            assert b"waiting for the same build" in os.read(master, 1000)
    reports = [finish(process)[0] for process in processes]
    assert sorted(report["cache"] for report in reports) == ["built"] + ["hit"] * 7
    assert [path.name for path in files_in(cache / "engines")] == [f"{key}.opweld"]


@pytest.mark.parametrize("no_tmpfile", [0, 1])
@pytest.mark.parametrize("again", [[], ["--rebuild"]], ids=["first", "again"])
def test_a_kill_at_any_point_leaves_nothing_trusted_or_for_ever(model, cache, again, no_tmpfile):
    output = cache / "y.npy"
    cache.mkdir()
    finish(start(*run(model, "-o", output)))
    expected = np.load(output)
    for point in itertools.count(1):
        if not again:
            command("cache", "prune", "--max-size", "0")
            assert files_in(cache) == [output]
        victim = start(*run(model, "-o", output, *again), KILL_AT=point, NO_TMPFILE=no_tmpfile)
        victim.communicate()
        if victim.returncode == 0:
            break
        assert victim.returncode == -signal.SIGKILL
        np.testing.assert_array_equal(np.load(output), expected)
        assert finish(start(*run(model, "-o", output)))[1] == ""
        np.testing.assert_array_equal(np.load(output), expected)
        if again:
            assert command("cache", "prune", "--unused-for", "1")["entries"] == []
            assert {path.suffix for path in files_in(cache)} == {".opweld", ".npy"}
    assert point > 30


def test_a_read_only_cache_serves_hits_and_warns_of_a_miss(model, cache):
    report, warnings = finish(start(*run(model), READ_ONLY=1))
    assert report["cache"] == "built"
    assert warnings.count("going on without the cache") == 1
    finish(start(*run(model)))
    assert finish(start(*run(model), READ_ONLY=1))[0]["cache"] == "hit"


def test_a_full_cache_warns_and_keeps_nothing_partial(model, cache):
    report, warnings = finish(start(*run(model), FULL_AT=20_000, NO_TMPFILE=1))
    assert report["outputs"]["last_hidden_state"]["shape"] == [1, 3, 32]
    assert "No space left on device" in warnings
    assert files_in(cache / "engines") == []


def test_list_and_prune_go_by_last_use_and_leave_what_is_not_ours(model, cache):
    keys = [command("build", model, "--device", "cpu", "--name", name)["key"] for name in "abc"]
    command("cache", "prune", "--unused-for", "1")
    for entry in command("cache", "list")["entries"]:
        days = 10 + keys.index(entry["key"]) if entry["key"] in keys else 99
        os.utime(entry["path"], (0, time.time() - days * 86400))
    command("build", model, "--device", "cpu", "--name", "c")
    foreign = [cache / "notes", cache / "engines/mine.opweld", cache / f"engines/{keys[0]}.engine"]
    for path in foreign:
        path.write_text("mine")
    foreign.append(cache / f"engines/{'0' * 32}.opweld")
    foreign[-1].symlink_to(foreign[0])

    listed = engines(command("cache", "list"))
    assert [entry["conditions"]["name"] for entry in listed] == ["c", "a", "b"]
    assert listed[0]["bytes"] == (cache / f"engines/{keys[2]}.opweld").stat().st_size

    def pruned(*options):
        return [e["conditions"]["name"] for e in engines(command("cache", "prune", *options))]

    assert pruned("--unused-for", "5", "--dry-run") == ["a", "b"]
    assert pruned("--max-size", f"{listed[0]['bytes'] * 2.5 / 1024}KiB") == ["b"]
    with (cache / f"engines/{keys[0]}.opweld-lock").open("w") as lock:
        flock(lock, LOCK_EX)
        assert pruned("--max-size", "0") == ["c"]
    assert pruned("--unused-for", "10.0") == ["a"]
    assert files_in(cache) == sorted(foreign)


@pytest.mark.parametrize(
    "arguments",
    [
        ["prune"],
        ["clear"],
        ["list", "--dry-run"],
        ["prune", "--max-size", "3 cows"],
        ["prune", "--unused-for=-1"],
    ],
)
def test_wrong_usage_of_the_cache_command_removes_nothing(model, cache, arguments):
    command("build", model, "--device", "cpu")
    command("cache", *arguments, status=2)
    assert len(engines(command("cache", "list"))) == 1


def test_a_changed_graph_times_only_its_new_nodes(cache, demo, device):
    def timings_after(*widths):
        def define(graph):
            for i, width in enumerate(widths):
                x = graph.input(f"x{i}", "f16", [2, 3, width, 8])
                graph.output(f"y{i}", ops.relu(demo.normalize_channels(x)[0]))

        assert opweld.open_engine(define, device=device, precision="fp32").was_built
        return {path: path.stat().st_ino for path in files_in(cache / "timings")}

    first = timings_after(8)
    assert first
    assert timings_after(8, 8) == first
    assert timings_after(8, 16).items() > first.items()
