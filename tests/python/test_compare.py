import math

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import command, refused

import opweld


def test_the_measures_are_numpys(device):
    random = np.random.default_rng(0)
    expected = random.normal(size=(70, 90))
    found = (expected + random.normal(size=expected.shape) / 100).astype("float32")
    on_device = torch.tensor(found.T, device=device).T
    result = opweld.compare(on_device, expected, atol=0.01, rtol=0.01)
    error = np.abs(found - expected)
    norm = np.linalg.norm
    assert result.max_absolute_error == error.max()
    assert result.relative_l2 == pytest.approx(norm(error) / norm(expected))
    assert result.cosine == pytest.approx((found * expected).sum() / norm(found) / norm(expected))
    assert result.mismatch_share == np.mean(~np.isclose(found, expected, 0.01, 0.01))
    worst = np.unravel_index((error - 0.01 * np.abs(expected)).argmax(), error.shape)
    assert (result.worst_index, result.worst_found) == (worst, found[worst])


def test_nan_matches_nothing_and_infinity_itself():
    found = np.array([1, math.inf, math.nan, math.inf, 1e300])
    result = opweld.compare(found, np.array([1, math.inf, math.nan, 2, 2e300]), atol=1e301)
    assert (result.found_non_finite, result.expected_non_finite) == (3, 2)
    assert (result.mismatches, result.worst_index, result.relative_l2) == (2, (2,), 0.5)


@pytest.mark.parametrize("other", [0, 1, math.nan])
def test_nans_give_no_figure_that_looks_like_a_pass(other):
    nans, others = np.full(4, math.nan), np.full(4, other, "float64")
    for result in (opweld.compare(nans, others), opweld.compare(others, nans)):
        assert (result.max_absolute_error, result.cosine) == (math.inf, 0)
        assert result.relative_l2 >= 1
    one_lost = opweld.compare(np.array([1, 1, 1, math.nan]), np.ones(4))
    assert (one_lost.max_absolute_error, one_lost.relative_l2) == (math.inf, 0.5)


def test_integers_are_compared_exactly():
    large = np.array([2**62, 5])
    assert opweld.compare(large + np.array([1, 0]), large, rtol=0.1).mismatches == 1
    assert opweld.compare(large + 1, large, atol=1).mismatches == 0


def test_zeros_empty_arrays_and_bad_arguments():
    zeros = np.zeros(2)
    for array in (zeros, zeros[:0]):
        same = opweld.compare(array, array)
        assert (same.relative_l2, same.cosine, same.mismatch_share) == (0, 1, 0)
    apart = opweld.compare(zeros + 1, zeros)
    assert (apart.relative_l2, apart.cosine) == (math.inf, 0)
    with refused("the shapes differ: f64[2] and f64[3]"):
        opweld.compare(zeros, np.zeros(3))
    with refused("a tolerance is 0 or more"):
        opweld.compare(zeros, zeros, atol=math.nan)


def test_with_tolerances_the_commands_status_is_the_verdict(tmp_path):
    a, b, c = (tmp_path / name for name in ("a.safetensors", "b.npy", "c.safetensors"))
    save_file({"y": np.array([1, 2.5])}, a)
    np.save(b, np.array([1, 2], "float16"))
    save_file({"y": np.array([1, 2.5]), "z": np.ones(1)}, c)
    worst = command("compare", a, b)["tensors"]["y"]["worst"]
    assert worst == {"index": [1], "found": 2.5, "expected": 2}
    assert command("compare", a, b, "--rtol", "0.25")["ok"]
    assert not command("compare", a, b, "--atol", "0.4", status=1)["ok"]
    assert command("compare", a, c, "--atol", "1", status=1)["problems"] == [f"z is only in {c}"]
    assert "no tensor can be compared" in command("compare", b, c, status=1)["error"]
    command("compare", a, b, "--atol", "much", status=2)
