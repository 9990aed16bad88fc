import os
import tempfile

import pytest
from support import DEMO_PACK

import opweld


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="opweld-cache-")
    config.add_cleanup(cache.cleanup)
    os.environ["OPWELD_CACHE_DIR"] = cache.name
    os.environ["OPWELD_VERIFY_PASSES"] = "1"


@pytest.fixture(
    scope="session", params=["cpu", "cuda"] if "OPWELD_TEST_GPU" in os.environ else ["cpu"]
)
def device(request):
    return request.param


@pytest.fixture(scope="session")
def demo():
    return opweld.load_pack(DEMO_PACK)
