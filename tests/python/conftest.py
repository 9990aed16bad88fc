import os
import re
import subprocess
import sys
import tempfile

import pytest
from support import BUILD, DEMO_PACK, ROOT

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


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """A folder in which opweld is installed."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.check_output(["cmake", "--install", BUILD, "--prefix", folder])
    return folder


@pytest.fixture(scope="module")
def run_with_driver(tmp_path_factory):
    """Runs a script on tests/support/fake_driver.c, and gives its output and its messages."""
    folder = tmp_path_factory.mktemp("driver")
    names = re.findall(r"OPWELD_IMPORT\((\w+)\)", (ROOT / "src/device/cuda/driver.hpp").read_text())
    calls = "".join(f"CALL({name}{suffix})\n" for name in names for suffix in ("", "_v2"))
    source = (ROOT / "tests/support/fake_driver.c").read_text() + calls
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(compiler, input=source, text=True, check=True)

    def run(script, **settings):
        own = {"LD_LIBRARY_PATH": str(folder), "OPWELD_CACHE_DIR": str(folder)}
        result = subprocess.run(
            [sys.executable, "-c", "import numpy, opweld\n" + script],
            env=os.environ | {"FAKE_VERSION": "13000"} | own | settings,
            capture_output=True,
            text=True,
        )
        return result.stdout.strip(), result.stderr

    return run
