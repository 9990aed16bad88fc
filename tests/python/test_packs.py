"""Packs as users build them: against an installed opweld, outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, DEMO_HOSTS, DEMO_PACK, ROOT, command, needs_nvrtc, refused

import opweld

WHEELS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13"
HEADER = "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nfind_package(opweld REQUIRED)\n"
DECLARATION = """#include <opweld/declaration.hpp>
OPWELD_PACK(mine, pack) {
  using namespace opweld;
  pack.op("op").input("x", {TYPES}).output_like("y", "x").cuda("only", [](Tactic& t) {
    t.kernel("fill", t.input("x").dtype()).grid(1).block(1).args(ARGUMENTS);
  });
}
"""


def shell(*arguments, succeeds=True, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "VIRTUAL_ENV"}
    if not Path("/usr/local/cuda").exists():
        environment["VIRTUAL_ENV"] = sys.prefix
    result = subprocess.run(
        list(map(str, arguments)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=environment | variables,
    )
    assert (result.returncode == 0) == succeeds, result.stdout
    return " ".join(result.stdout.split())


def configuration(prefix, source):
    return [
        "cmake",
        "-G",
        "Ninja",
        "-S",
        source,
        "-B",
        source / "out",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    ]


def configure(prefix, source, text, *options, **how):
    (source / "CMakeLists.txt").write_text(HEADER + text)
    return shell(*configuration(prefix, source), *options, **how)


def assert_example_works(library):
    assert "onnxruntime" in command("inspect", library)["hosts"]
    assert all(row["ok"] for row in command("check", library, "--only", "demo::circ_pad")["rows"])
    x = np.arange(3, dtype=np.float32)
    assert opweld.load_pack(library).circ_pad(x, pads=[1, 2]).tolist() == [2, 0, 1, 2, 0, 1]


def test_a_pack_exports_its_entry_point_and_needs_only_the_runtimes():
    entries = {"opweld": ["opweld_pack"], "onnxruntime": ["RegisterCustomOps"]}
    entries["tensorrt"] = ["getCreators", "setLoggerFinder"]
    entries |= {"torch": ["opweld_register_torch"], "jax": []}
    exported = shell("nm", "-D", "--defined-only", "--format=just-symbols", DEMO_PACK).split()
    assert sorted(exported) == sorted(name for host in DEMO_HOSTS for name in entries[host])
    needed = re.findall(
        r"Shared library: \[(\w[\w+-]*?)(?:-x86-64|-aarch64)?\.so",
        shell("readelf", "-d", DEMO_PACK),
    )
    assert "libc" in needed
    assert set(needed) <= {"libstdc++", "libgcc_s", "libm", "libc", "ld-linux"}
    assert not re.search("safetensors|SHA256|unzOpen", shell("nm", DEMO_PACK))


def test_the_example_builds_with_another_compiler(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/ops", tmp_path / "my ops")
    shell(*configuration(prefix, source), CXX="clang++")
    shell("cmake", "--build", source / "out")
    assert "clang version" in shell("readelf", "-p", ".comment", source / "out/libdemo_ops.so")
    assert_example_works(source / "out/libdemo_ops.so")


@needs_nvrtc
def test_the_example_builds_from_nvidias_wheels_with_the_system_toolkit_hidden(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/ops", tmp_path / "ops")
    script = [
        f"mount -t tmpfs none {path}"
        for path in {p.resolve() for p in Path("/usr/local").glob("cuda*")}
    ]
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("hiding the toolkit needs a mount namespace")
    script += [
        "test ! -e /usr/local/cuda/include",
        shlex.join(map(str, configuration(prefix, source))),
    ]
    script += [shlex.join(["cmake", "--build", str(source / "out")])]
    shell("unshare", "-rm", "sh", "-ec", "\n".join(script), VIRTUAL_ENV=sys.prefix)
    assert f"--toolkit {WHEELS}" in (source / "out/build.ninja").read_text()
    assert len(command("inspect", source / "out/libdemo_ops.so")["images"]) == len(
        command("inspect", DEMO_PACK)["images"]
    )
    assert_example_works(source / "out/libdemo_ops.so")


def test_a_program_links_the_installed_library(prefix, tmp_path):
    shutil.copy(ROOT / "examples/mlp.cpp", tmp_path)
    configure(
        prefix, tmp_path, "add_executable(mlp mlp.cpp)\ntarget_link_libraries(mlp opweld::opweld)"
    )
    shell("cmake", "--build", tmp_path / "out")
    assert shell(tmp_path / "out/mlp") == "f32[2,2]: 3 0 7 0"


@needs_nvrtc
def test_a_pack_follows_its_headers_and_names_what_is_missing(prefix, tmp_path):
    def build(types="f32", arguments='t.output("y")', **how):
        text = DECLARATION.replace("TYPES", types).replace("ARGUMENTS", arguments)
        if not (tmp_path / "op.cpp").exists() or (tmp_path / "op.cpp").read_text() != text:
            (tmp_path / "op.cpp").write_text(text)
        return shell("cmake", "--build", tmp_path / "out", **how)

    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/value.cuh").write_text("#define VALUE 1\n")
    kernel = '#include "value.cuh"\ntemplate <class T> __global__ void fill(T* y)'
    kernel += "{ *y = VALUE + OFFSET; static_assert(sizeof(T) == 4); }"
    (tmp_path / "op.cu").write_text(kernel)
    (tmp_path / "op.cpp").touch()
    text = "opweld_add_pack(mine SOURCES op.cpp KERNELS op.cu ARCHITECTURES 90)\n"
    text += "target_include_directories(mine PRIVATE inc)\n"
    text += "target_compile_definitions(mine PRIVATE OFFSET=2)"
    configure(prefix, tmp_path, text)
    build()
    before = command("inspect", tmp_path / "out/libmine.so")["images"]
    assert "no work to do" in build()
    (tmp_path / "inc/value.cuh").write_text("#define VALUE 2\n")
    build()
    assert (
        command("inspect", tmp_path / "out/libmine.so")["images"][0]["sha256"]
        != before[0]["sha256"]
    )
    assert "the tactic only of mine::op needs the kernel fill<f16>" in build(
        "f32, f16", succeeds=False
    )
    assert "takes 1 arguments (f32*), but the launch gives 2" in build(
        arguments='t.output("y"), 1', succeeds=False
    )


def test_check_names_each_tactic_that_it_did_not_run():
    arguments = ["check", DEMO_PACK, "--device", "cpu", "--only", "demo::circ_pad"]
    not_run = command(*arguments)["not_run"]
    assert [each["reason"] for each in not_run] == ["it needs a GPU"] * 2
    *table, summary = subprocess.check_output(
        [BUILD / "opweld", *arguments], text=True
    ).splitlines()
    for each in not_run:
        assert f"demo::circ_pad/{each['tactic']}" in summary.partition("2 tactics were NOT run")[2]
        assert any(each["tactic"] in line and "NOT RUN" in line for line in table)


def test_a_build_says_which_hosts_it_leaves_out_and_why(prefix, tmp_path):
    def hosts(names="", **how):
        text = f"opweld_add_pack(mine SOURCES op.cpp {names})"
        nowhere = ["-DCMAKE_FIND_ROOT_PATH=/nowhere", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
        return configure(prefix, tmp_path, text, *nowhere, TENSORRT_ROOT="", **how)

    (tmp_path / "op.cpp").touch()
    output = hosts()
    assert re.search("mine: it leaves out tensorrt, because (NvInferRuntime.h|opweld) was", output)
    assert "mine: its hosts are opweld, onnxruntime, torch, jax" in output
    output = hosts("HOSTS onnxruntime")
    assert "it leaves out torch, because it is not among the hosts that were asked for" in output
    assert "its hosts are opweld, onnxruntime, jax" in output
    assert "mine cannot be built for tensorrt: " in hosts("HOSTS tensorrt", succeeds=False)


def test_a_newer_abi_is_refused_by_name(tmp_path):
    (tmp_path / "new.c").write_text(
        "const void* opweld_pack(void) { static int v[99] = {2, 396}; return v; }"
    )
    shell("cc", "-shared", "-fPIC", tmp_path / "new.c", "-o", tmp_path / "new.so")
    with refused("new.so: it has pack ABI 2, and this opweld reads up to 1"):
        opweld.load_pack(tmp_path / "new.so")


def test_the_key_is_the_same_in_another_process_with_packs_in_another_order():
    program = """import opweld, sys
packs = dict(zip(sys.argv[1::2], map(opweld.load_pack, sys.argv[2::2])))
define = lambda g: g.output("y", packs["a"].add_scalar(packs["b"].sound(g.input("x", "f32", [2]))))
print(opweld.open_engine(define, device="cpu").key)"""
    a, b = ("a", DEMO_PACK), ("b", BUILD / "tests/libbroken_ops.so")
    assert shell(sys.executable, "-c", program, *a, *b) == shell(
        sys.executable, "-c", program, *b, *a
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("opweld_find_cuda(OUT_INCLUDE_DIR a)", "OUT_DRIVER_LIBRARY are both required"),
        (
            "opweld_find_cuda(QUIET OUT_INCLUDE_DIR a OUT_DRIVER_LIBRARY b)",
            "unknown arguments: QUIET",
        ),
        (
            "set(CUDAToolkit_ROOT /nowhere)\n"
            "opweld_find_cuda(OUT_INCLUDE_DIR a OUT_DRIVER_LIBRARY b)",
            "in: /nowhere",
        ),
        ("opweld_add_pack(p SOURCES a.cpp HOSTS caffe)", "the host caffe is not available"),
        ("opweld_add_pack(p a.cpp)", "unknown arguments: a.cpp"),
    ],
)
def test_cmake_functions_refuse_wrong_arguments(prefix, tmp_path, text, message):
    assert message in configure(prefix, tmp_path, text, succeeds=False)


@pytest.mark.parametrize("as_variable", [True, False])
def test_find_cuda_honours_the_root_and_defines_only_its_own_target(prefix, tmp_path, as_variable):
    root = tmp_path / "nvidia/cu13"
    for file in ("include/cuda.h", "lib/stubs/libcuda.so"):
        (root / file).parent.mkdir(parents=True)
        (root / file).touch()
    text = "opweld_find_cuda(OUT_INCLUDE_DIR a OUT_DRIVER_LIBRARY b)\n" * 2
    text += "get_target_property(c opweld::cuda_driver IMPORTED_LOCATION)\n"
    text += 'get_directory_property(d IMPORTED_TARGETS)\nmessage("${a} ${b} ${c} ${d}")'
    if as_variable:
        output = configure(prefix, tmp_path, text, f"-DCUDAToolkit_ROOT={root}")
    else:
        output = configure(prefix, tmp_path, text, CUDAToolkit_ROOT=str(root))
    assert f"{root}/include {root}/lib/stubs/libcuda.so {root}/lib/stubs/libcuda.so" in output
    assert "CUDA::" not in output


@needs_nvrtc
def test_a_pack_that_links_the_driver_builds_where_there_is_none(prefix, tmp_path):
    (tmp_path / "op.cpp").write_text(
        "#include <cuda.h>\n#include <opweld/declaration.hpp>\nOPWELD_PACK(mine, pack) {\n"
        '  pack.op("op").input("x").output_like("y", "x").cuda("driver", [](opweld::Tactic& t) {\n'
        "    t.callback([](const opweld::Call&) { cuCtxSynchronize(); }); }); }"
    )
    text = "opweld_find_cuda(OUT_INCLUDE_DIR a OUT_DRIVER_LIBRARY b)\n"
    text += "opweld_add_pack(mine SOURCES op.cpp)\n"
    if not Path("/usr/local/cuda/lib64/stubs/libcuda.so").exists():
        pytest.skip("there is no stub of the driver to link")
    configure(prefix, tmp_path, text + "target_link_libraries(mine PRIVATE opweld::cuda_driver)")
    shell("cmake", "--build", tmp_path / "out")
    assert "libcuda.so.1" in shell("readelf", "-d", tmp_path / "out/libmine.so")


@needs_nvrtc
def test_the_package_in_a_wheels_layout_finds_nvidias_wheels_beside_it(tmp_path):
    packages = tmp_path / "site-packages"
    shell("cmake", "--install", BUILD, "--prefix", packages / "opweld")
    (packages / "nvidia").symlink_to(WHEELS.parent)
    source = shutil.copytree(ROOT / "examples/first_op", tmp_path / "first")
    shell(*configuration(packages, source))
    assert f"--toolkit {packages}/nvidia/cu13" in (source / "out/build.ninja").read_text()
