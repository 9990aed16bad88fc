"""Kernels as CUDA projects have them: in files with host code, and taking structs."""

import ctypes
import inspect
import itertools
import os
import runpy
import shutil
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from support import ROOT, command, needs_gpu, needs_nvrtc, refused

import opweld
import opweld.plugin as trtp
from opweld.plugin._packing import _bundle

pytestmark = needs_nvrtc
needs_nvcc = pytest.mark.skipif(
    not (shutil.which("nvcc") or Path("/usr/local/cuda/bin/nvcc").exists()), reason="it needs nvcc"
)
EXAMPLE = ROOT / "examples/existing_kernel"

WITH_HOST_CODE = """#include <stdio.h>
#include <algorithm>
#include <cassert>
#include <math.h>
#include <config.h>
namespace {
__device__ int calls;
template <class T, int N> __global__ void hidden(T* x, int n) {
  assert(n > 0);
  *x = T(std::min(n, N) + calls++ + int(sizeof(TEXT)));
}
}
static __global__ void local(const __half* __restrict__ x, float4 v) { printf("%s", __FILE__); }
namespace a::b { __global__ __launch_bounds__(LIMIT) void nested(bool flag) {} }
extern "C" __global__ void plain() {}
__global__ void unused() {}
void launch() { unused<<<1, 1>>>(); }
"""
PARAMETERS = {
    "a::b::nested": ["bool"],
    "hidden<f16, 4>": ["f16*", "i32"],
    "hidden<float, 2>": ["f32*", "i32"],
    "local": ["f16*", "16 bytes"],
    "plain": [],
}


def bundle(folder, source, *kernels, options=(), name="k.cu", **run):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(source)
    wanted = [f"--kernel={kernel}" for kernel in kernels]
    arguments = [folder / name, *wanted, "--architectures=90", *options, "-o", folder / "out"]
    return command("bundle", *arguments, **run)


def bundle_with_host_code(folder, source=WITH_HOST_CODE):
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/config.h").write_text("#define LIMIT 64")
    options = ["--ptx", "-I", folder / "inc", '-DTEXT="a, $b `c`"']
    manifest = bundle(folder, source, *PARAMETERS, options=options, name='the "$k".cu')
    return manifest, {path.name: path.read_bytes() for path in (folder / "out").glob("*.sm_*")}


@pytest.fixture
def without_nvcc():
    wheels = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
    if (wheels / "bin/nvcc").exists():
        pytest.skip("NVIDIA's wheels here have nvcc")
    return os.environ | {"CUDAToolkit_ROOT": str(wheels)}


@needs_nvcc
def test_nvcc_gives_each_kind_of_kernel_and_the_same_bytes_anywhere(tmp_path):
    manifest, images = bundle_with_host_code(tmp_path / "a")
    kernels = manifest["images"][0]["kernels"]
    assert {each["entry"]: each["parameters"] for each in kernels} == PARAMETERS
    assert kernels[0]["max_threads"] == 64
    assert manifest["tools"]["nvcc"] >= 12000
    assert command("inspect", tmp_path / "a/out")["problems"] == []

    windows = "\ufeff" + WITH_HOST_CODE.replace("\n", "\r\n")
    assert bundle_with_host_code(tmp_path / "else 'where", windows)[1] == images
    cubin = images['the "$k".sm_90.cubin']
    assert b'the "$k".cu' in cubin
    assert not any(word in cubin for word in (b"unused", b"/tmp", b"/usr", b"opweld_kernel"))


@needs_nvcc
@pytest.mark.parametrize(
    "statement",
    # The second is what the first becomes with a newer glibc.
    ["assert(n)", 'if (!n) __assert_fail("n", __builtin_FILE(), 1, __PRETTY_FUNCTION__)'],
)
def test_an_assert_in_a_header_of_the_system_leaves_no_path(tmp_path, statement):
    (tmp_path / "system").mkdir()
    header = f"#include <cassert>\n__device__ void check(int n) {{ {statement}; }}"
    (tmp_path / "system/check.h").write_text(header)
    source = "#include <check.h>\n__global__ void k(int n) { check(n); }"
    bundle(tmp_path, source, "k", env=os.environ | {"CPATH": str(tmp_path / "system")})
    cubin = (tmp_path / "out/k.sm_90.cubin").read_bytes()
    assert b"check(int)" in cubin
    assert str(tmp_path).encode() not in cubin


def test_a_file_that_nvrtc_reads_needs_no_nvcc(tmp_path):
    source = "#include <cstdint>\n// k<<<1, 1>>>(x);\n__global__ void k(std::int64_t* x) {}"
    assert "nvcc" not in bundle(tmp_path, source, "k")["tools"]


@pytest.mark.parametrize(
    "host_code",
    [
        "#include <cuda.h>",
        "#include <algorithm>",
        "#include <cub/cub.cuh>",
        "void launch() { k<<<1, 1>>>(); }",
        "__host__ void prepare() {}",
        "void wait(cudaStream_t stream) { cudaStreamSynchronize(stream); }",
    ],
)
def test_without_nvcc_one_short_error_says_what_to_do(host_code, without_nvcc, tmp_path):
    source = "__global__ void k() {}\n" + host_code
    error = bundle(tmp_path, source, "k", status=1, env=without_nvcc)["error"]
    assert error.startswith("k.cu needs nvcc, which was not found: pip install 'opweld[nvcc]'")
    assert "\n" not in error
    assert len(error) < 300


@pytest.mark.parametrize(
    "rest",
    [
        "float helper() { return 1; }\n__global__ void other(float* x) { *x = helper(); }",
        pytest.param("#include <algorithm>", marks=needs_nvcc),
        pytest.param("void launch() { k<<<1, 1>>>(nullptr); }", marks=needs_nvcc),
    ],
)
def test_a_mistake_is_shown_once_whichever_compiler_reads_the_file(rest, tmp_path):
    source = "\n__global__ void k(float* x) { *x = slip; }\n" + rest
    error = bundle(tmp_path, source, "k", status=1)["error"]
    assert 'k.cu(2): error: identifier "slip" is undefined' in error
    assert error.count("error:") == 1


@needs_nvcc
def test_a_kernel_that_the_file_lacks_is_named_once(tmp_path):
    source = "#include <algorithm>\nnamespace n { template <class T> __global__ void k(T) {} }"
    error = bundle(tmp_path, source, "k<f32>", status=1)["error"]
    assert "needs the kernel k<f32>" in error
    assert error.count("error:") == error.count('identifier "k" is undefined') == 1


class Inner(ctypes.Structure):
    _fields_ = (("small", ctypes.c_int8), ("half", ctypes.c_uint16))


class Outer(ctypes.Structure):
    _fields_ = (("x", ctypes.POINTER(ctypes.c_int)), ("n", ctypes.c_int), ("inner", Inner * 2))


STRUCTS = """struct Inner { signed char small; unsigned short half; };
struct Outer { int* x; int n; Inner inner[2]; };
__global__ void k(Outer outer) {}
"""


NAMES = (f"structs::op{number}" for number in itertools.count())


def freeze(code, arguments):
    """The bundle of an operator that launches `k`."""
    name = next(NAMES)

    @trtp.register(name)
    def describe(x: trtp.TensorDesc) -> trtp.TensorDesc:
        return x.like()

    @trtp.aot_impl(name)
    def body(x, outputs):
        return trtp.launch("k", code, trtp.KernelLaunchParams(), arguments(x))

    trtp.freeze_for(name, x="f32[?]")
    return _bundle([getattr(trtp.op.structs, name.split("::")[1])], [90], lambda line: None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x: [trtp.struct(Inner)], "it is a struct of 4 bytes, but the parameter is 24"),
        (lambda x: [Inner(1, 2)], "it is a struct of 4 bytes, but the parameter is 24"),
        (lambda x: [trtp.struct(Outer, x=x)], "x is f32[x[0]], but the parameter is i32*"),
        (lambda x: [trtp.struct(Outer, n=x)], "the field n: it is a pointer, but"),
        (lambda x: [trtp.struct(Outer, x=1)], "the field x: it is a number, but"),
        (lambda x: [trtp.struct(Outer, n="1")], "the field n: a kernel takes descriptors"),
        (lambda x: [trtp.struct(Outer, m=1)], "Outer has no field m, only x, n, inner"),
        (lambda x: [trtp.struct(Outer, inner=[{}] * 3)], "the field inner takes up to 2 values"),
        (lambda x: [trtp.struct(Outer, inner=[1])], "inner[0] is of type Inner, but got 1"),
        (lambda x: [trtp.struct(Outer())], "struct takes a subclass of ctypes.Structure"),
    ],
)
def test_a_struct_that_does_not_fit_its_kernel_is_refused(arguments, message):
    with refused(message):
        freeze(STRUCTS, arguments)


def test_a_struct_is_checked_against_compiled_code_too(tmp_path):
    bundle(tmp_path, STRUCTS.replace("__global__", 'extern "C" __global__'), "k", options=["--ptx"])
    for file in ("k.sm_90.cubin", "k.sm_90.ptx"):
        with refused("it is a struct of 4 bytes, but the parameter is 24 bytes"):
            freeze(tmp_path / "out" / file, lambda x: [trtp.struct(Inner)])


@needs_nvcc
@pytest.mark.parametrize(
    "start", ["", "\ufeff#include <cstdint>\n", "#include <vector>\nstd::vector<int> table;\n"]
)
def test_source_from_python_may_have_headers_and_host_code(start):
    assert b'"24 bytes"' in freeze(start + STRUCTS, lambda x: [trtp.struct(Outer)])


@needs_nvcc
def test_a_file_from_python_is_compiled_again_when_its_header_changes(tmp_path):
    (tmp_path / "k.cu").write_text('#include <stdio.h>\n#include "t.h"\n__global__ void k(T) {}')
    for kind, parameter in (("short", b'"i16"'), ("double", b'"f64"')):
        (tmp_path / "t.h").write_text(f"using T = {kind};")
        assert parameter in freeze(tmp_path / "k.cu", lambda x: [1])


RECORDED = """
import opweld.plugin as trtp

@trtp.register("a::op")
def describe(x: trtp.TensorDesc) -> trtp.TensorDesc:
    return x.like()

@trtp.aot_impl("a::op")
def body(x, outputs):
    inner = [Inner(-2), trtp.struct(Inner, small=x.shape_expr[0], half=numpy.float16(1))]
    outer = trtp.struct(Outer, n=3 * x.shape_expr[0], inner=inner)
    source = "#include <algorithm>\\n" + STRUCTS
    params = trtp.KernelLaunchParams()
    return [trtp.launch("k", source, params, [each]) for each in (outer, Outer(n=7))]

for count in (5, 200):
    trtp.op.a.op(opweld.as_tensor(numpy.ones(count, "float32")).to("cuda"))
"""


@needs_nvcc
def test_each_field_takes_its_own_type_and_must_fit(run_with_driver):
    layouts = "".join(map(inspect.getsource, (Inner, Outer)))
    script = f"import ctypes\n{layouts}STRUCTS = {STRUCTS!r}{RECORDED}"
    printed, messages = run_with_driver(script, FAKE_GPUS="90", FAKE_RECORDED_BYTES="24")
    assert printed.split()[-2:] == [
        struct.pack("Pibxebxe4x", 0, 15, -2, 0, 5, 1).hex(),
        struct.pack("Pi12x", 0, 7).hex(),
    ]
    assert "the field inner[1].small: 200 does not fit the parameter's type i8" in messages


@pytest.fixture(scope="module", params=["C++", "Python", "frozen"])
def example(request, tmp_path_factory):
    """An expression for the example's pack, for this process or another."""
    folder = tmp_path_factory.mktemp("existing")
    if request.param == "Python":
        return f"runpy.run_path('{EXAMPLE}/ops.py')['trtp'].op.scripted"
    if request.param == "C++":
        package = Path(opweld.__file__).parent
        steps = [
            ["cmake", "-S", EXAMPLE, "-B", folder, f"-DCMAKE_PREFIX_PATH={package}"],
            ["cmake", "--build", folder],
        ]
    else:
        output = ["-o", folder / "libexisting.so", "--architectures=90", "--hosts=torch"]
        steps = [[sys.executable, "-m", "opweld.build", EXAMPLE / "ops.py", *output]]
    for step in steps:
        subprocess.run(step, check=True)
    return f"opweld.load_pack('{folder}/libexisting.so')"


CALLS = """
import runpy
pack = {pack}
x = opweld.as_tensor(numpy.ones((3, 5), "float32")).to("cuda")
y = pack.normalize(x, eps=0.5)
print("called", x.data_ptr(), y.data_ptr(), flush=True)

def define(graph):
    x = graph.input("x", "f32", [("rows", 1, 4, 9), ("width", 1, 4, 9)])
    graph.output("y", pack.normalize(x, eps=0.25))

opweld.open_engine(define, device="cuda").save("{folder}/a.engine")
"""
REOPENS = """
opweld.open_engine("{folder}/a.engine", device="cuda").run(x=numpy.ones((2, 7), "float32"))
"""


@needs_nvcc
def test_the_example_passes_its_struct_in_calls_and_in_a_saved_engine(
    example, run_with_driver, tmp_path
):
    def run(script):
        text = script.format(pack=example, folder=tmp_path)
        printed, messages = run_with_driver(text, FAKE_GPUS="90", FAKE_RECORDED_BYTES="40")
        assert "Error" not in messages
        return printed

    def fields(printed):
        return struct.unpack("P2iqfP", bytes.fromhex(printed.split()[-1]))

    launches, _, rest = run(CALLS).partition("called")
    x, y = map(int, rest.split()[:2])
    assert fields(launches) == (x, 3, 5, 5, 0.5, y)
    assert fields(run(REOPENS))[1:5] == (2, 7, 7, 0.25)


@needs_gpu
@needs_nvcc
def test_the_example_is_right_on_cuda(example, tmp_path):
    pack = eval(example, {"opweld": opweld, "runpy": runpy})
    x = torch.randn(5, 400, device="cuda")[:, :333]
    x[0] *= 1e-3
    expected = torch.nn.functional.normalize(x, eps=0.5)
    torch.testing.assert_close(pack.normalize(x, eps=0.5), expected)
    # The frozen pack has the Python operator's name, and PyTorch takes only one of them.
    if "load_pack" in example:
        torch.testing.assert_close(opweld.torch.register(pack).normalize(x, eps=0.5), expected)

    def define(graph):
        given = graph.input("x", "f32", [("rows", 1, 4, 9), ("width", 1, 64, 999)])
        graph.output("y", pack.normalize(given, eps=0.5))

    opweld.open_engine(define, device="cuda").save(tmp_path / "a.engine")
    engine = opweld.open_engine(tmp_path / "a.engine", device="cuda")
    torch.testing.assert_close(engine.run(x=x)["y"], expected)
