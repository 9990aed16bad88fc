import hashlib
import os
import shutil
import struct
import warnings
import zipfile

import pytest
from support import DEMO_PACK, command, needs_nvrtc

pytestmark = needs_nvrtc

SOURCE = """#include <cstdint>
#include "factor.cuh"
template <class T> __global__ void scale(T* x, std::int32_t n) {
  static_assert(sizeof(T) < 8);
  __shared__ float staged[64];
  staged[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = staged[n] * FACTOR;
}
"""


def make_bundle(folder, *options, architectures="75,90,120", status=0, **run):
    folder.mkdir(exist_ok=True)
    (folder / "scale.cu").write_text(SOURCE)
    (folder / "factor.cuh").write_text("#define FACTOR 2\n")
    kernels = ["--kernel", "scale<f16>", "--kernel", "scale<f32>", "--architectures", architectures]
    return command(
        "bundle",
        folder / "scale.cu",
        *kernels,
        "-o",
        folder / "out",
        *options,
        status=status,
        **run,
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    make_bundle(folder, "--ptx")
    return folder / "out"


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "bundle")


def test_the_same_input_gives_the_same_bytes_and_no_host_paths(original, tmp_path):
    make_bundle(tmp_path / "else where", "--ptx")
    assert contents(tmp_path / "else where/out") == contents(original)
    for data in contents(original).values():
        assert str(original.parent).encode() not in data
        assert b"/usr/" not in data


def test_the_manifest_describes_sources_images_and_kernels(original):
    manifest = command("inspect", original)
    sha256 = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in original.parent.rglob("*.*")
    }
    assert {s["name"]: s["sha256"] for s in manifest["sources"]} == {
        n: sha256[n] for n in ("scale.cu", "factor.cuh")
    }
    images = manifest["images"]
    assert [(i["architecture"], i["kind"]) for i in images] == [
        (75, "cubin"),
        (90, "cubin"),
        (120, "cubin"),
        (120, "ptx"),
    ]
    assert all(image["sha256"] == sha256[image["file"]] for image in images)
    kernel = images[0]["kernels"][0]
    assert (kernel["entry"], kernel["parameters"], kernel["shared_bytes"]) == (
        "scale<f16>",
        ["f16*", "i32"],
        256,
    )
    assert kernel["registers"] > 0
    assert manifest["tools"]["nvrtc"] >= 12000


def test_a_missing_tool_or_kernel_is_named_before_anything_is_written(tmp_path):
    def error(*options, **run):
        return make_bundle(tmp_path, *options, status=1, **run)["error"]

    assert "no usable CUDA toolkit in /nowhere" in error("--toolkit", "/nowhere")
    assert "opweld[producer]" in error(env=os.environ | {"CUDAToolkit_ROOT": str(tmp_path)})
    assert "cannot compile for sm_77; it knows 75, 80" in error(architectures="77")
    assert "needs the kernel scale<f64>, but scale.cu does not compile" in error(
        "--kernel", "scale<f64>"
    )
    assert "needs the kernel other, but none of the kernel files" in error("--kernel", "other")
    assert not (tmp_path / "out").exists()


def test_a_cubins_architecture_is_read_under_both_elf_abis(original, tmp_path):
    cubin = bytearray((original / "scale.sm_90.cubin").read_bytes())
    assert command("inspect", original / "scale.sm_90.cubin")["images"][0]["architecture"] == 90
    # The ABI version and flags that CUDA 12's ptxas writes for sm_86.
    cubin[8], cubin[48:52] = 7, struct.pack("<I", 0x4B0556)
    (tmp_path / "old.cubin").write_bytes(cubin)
    assert command("inspect", tmp_path / "old.cubin")["images"][0]["architecture"] == 86


DAMAGES = {
    "missing": lambda path: path.unlink(),
    "corrupt": lambda path: path.write_bytes(path.read_bytes()[:1000]),
    "wrong-architecture": lambda path: shutil.copy(path.with_name("scale.sm_75.cubin"), path),
    "mismatched": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
}


def make_wheel(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, data in members:
            wheel.writestr(zipfile.ZipInfo(name), data)
    return path


@pytest.mark.parametrize("kind", DAMAGES)
def test_each_kind_of_damage_is_told_apart_in_a_folder_and_a_wheel(bundle, tmp_path, kind):
    DAMAGES[kind](bundle / "scale.sm_90.cubin")
    wheel = make_wheel(
        tmp_path / "a.whl", [(f"a/k/{name}", data) for name, data in contents(bundle).items()]
    )
    for report in (
        command("inspect", bundle, status=1),
        command("inspect", wheel, status=1)["members"]["a/k/"],
    ):
        assert [(p["kind"], p["file"]) for p in report["problems"]] == [(kind, "scale.sm_90.cubin")]


def test_an_edited_manifest_is_mismatched(bundle):
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace("factor.cuh", "other.cuh"))
    [problem] = command("inspect", bundle, status=1)["problems"]
    assert (problem["kind"], problem["file"]) == ("mismatched", "manifest.json")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("/etc/x", "is absolute"),
        ("C:x", "has a drive letter"),
        ("a/../../x", "leaves its folder"),
        ("a\\..\\x", "leaves its folder"),
        ("a/x", "duplicate member a/x"),
        ("a/./x", "duplicate member a/./x"),
    ],
)
def test_hostile_member_paths_are_refused(tmp_path, name, message):
    wheel = make_wheel(tmp_path / "a.whl", [("a/x", ""), (name, "")])
    assert message in command("inspect", wheel, status=1)["error"]


def test_a_manifest_cannot_point_outside_its_bundle(bundle):
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text().replace("scale.sm_75", "../scale.sm_75"))
    assert "leaves its folder" in command("inspect", bundle, status=1)["problems"][0]["detail"]


def test_a_pack_is_read_alone_or_in_a_wheel_without_being_loaded(tmp_path):
    # No loader would take a library for another machine.
    foreign = bytearray(DEMO_PACK.read_bytes())
    foreign[18:20] = struct.pack("<H", 243)
    (tmp_path / "a.so").write_bytes(foreign)
    report = command("inspect", tmp_path / "a.so")
    assert (report["kind"], report["hosts"][0]) == ("pack", "opweld")
    assert "demo::circ_pad(x: f32|f16|bf16|i32, pads: i32[]) -> y" in report["operators"]
    assert {image["architecture"] for image in report["images"]} == {80, 86, 89, 90, 100, 120}
    wheel = make_wheel(tmp_path / "a.whl", [("a/a.so", bytes(foreign))])
    assert command("inspect", wheel)["members"] == {"a/a.so": report}


def test_headers_of_one_name_stay_apart_and_all_are_tracked(tmp_path):
    for name, value in (("a", 111), ("b", 222)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.cuh").write_text(f"constexpr int {name} = {value};")
        (tmp_path / name / "top.cuh").write_text('#include "config.cuh"')
    source = tmp_path / "k.cu"
    kernel = "__global__ void k(int* x) { *x = a + b; }"
    source.write_text(f'#include "a/top.cuh"\n#include "b/top.cuh"\n{kernel}')
    bundle = [
        "bundle",
        source,
        "--kernel",
        "k",
        "--architectures",
        90,
        "--ptx",
        "-o",
        tmp_path / "out",
    ]
    assert len(command(*bundle)["sources"]) == 5
    assert "333" in (tmp_path / "out/k.sm_90.ptx").read_text()
    source.write_text(f'#define TOP "a/top.cuh"\n#include TOP\n{kernel}')
    assert "must be named in quotes or brackets" in command(*bundle, status=1)["error"]


@pytest.mark.parametrize(
    ("header", "use"),
    [
        ("float", "FLT_MAX"),
        ("limits", "INT_MAX"),
        ("assert", "(assert(x), 1)"),
        ("math", "sqrtf(*x)"),
        ("stddef", "size_t(1)"),
        ("stdint", "int32_t(1)"),
    ],
)
def test_a_standard_header_may_be_the_first_include(header, use, tmp_path):
    for name in (f"c{header}", f"{header}.h"):
        (tmp_path / "k.cu").write_text(
            f"#include <{name}>\n__global__ void k(float* x) {{ *x = {use}; }}"
        )
        arguments = [tmp_path / "k.cu", "--kernel", "k", "--architectures", "90"]
        assert len(command("bundle", *arguments, "-o", tmp_path / "k.bundle")["images"]) == 1
