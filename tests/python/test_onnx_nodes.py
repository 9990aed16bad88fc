"""ONNX's own node tests."""

import pytest
from onnx_node_cases import check_case, node_cases

import opweld

# The starts of the names of those that opweld refuses. docs/onnx.md gives the reasons.
REFUSED = (
    "test_ai_onnx_ml_",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_dequantizepacked_",
    "test_flexattention",
    "test_not_",  # These are in opset 1.
)


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_a_node_is_right(case, device, tmp_path):
    try:
        check_case(case, tmp_path, device)
    except opweld.Error as error:
        if not case.name.startswith(REFUSED) or "opweld cannot take" not in str(error):
            raise
        pytest.skip("opweld refuses it")
