"""The installed C API, from C and through ctypes."""

import os
import re
import subprocess
import sys

import numpy as np
import torch
from support import ROOT, relative_error, save_small_bert

import opweld


def output_of(*arguments, **settings):
    return subprocess.check_output(arguments, text=True, env=os.environ | settings)


def save_lookup(path, device):
    def lookup(graph):
        table = graph.constant(np.arange(20, dtype="float32").reshape(10, 2))
        graph.output("y", table[graph.input("ids", "i64", [("rows", 1, 4, 8)])])

    opweld.open_engine(lookup, device=device).save(path)
    return path


def test_a_c_program_builds_with_pkg_config_and_uses_every_function(prefix, tmp_path):
    flags = output_of(
        "pkg-config", "--cflags", "--libs", "opweld", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    source = ROOT / "tests/serving/c_api.c"
    strict = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    output_of("cc", *strict, source, *flags.split(), "-o", tmp_path / "test")
    engine = save_lookup(tmp_path / "lookup.engine", "cpu")
    output_of(tmp_path / "test", engine, LD_LIBRARY_PATH=prefix / "lib")

    declared = set(re.findall(r"(opweld_\w+)\(", (ROOT / "include/opweld/c_api.h").read_text()))
    symbols = output_of(
        "nm", "-D", "--defined-only", "--format=just-symbols", prefix / "lib/libopweld_c.so.1"
    )
    assert set(symbols.split()) == {"OPWELD_C_1", *(f"{name}@@OPWELD_C_1" for name in declared)}
    assert [name for name in declared if name not in source.read_text()] == []


def test_the_example_builds_with_cmake_and_no_cpp(prefix, tmp_path):
    reference = save_small_bert(tmp_path / "bert")
    output_of(
        "cmake",
        "-S",
        ROOT / "examples/c_api",
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    output_of("cmake", "--build", tmp_path / "build")
    found = np.array(output_of(tmp_path / "build/embed", tmp_path / "bert").split(), float)
    expected = reference(torch.tensor([[1, 42, 2]])).last_hidden_state[0, 0, :3]
    assert relative_error(found, expected.repeat(2)) < 1e-4


def test_another_language_needs_only_the_library(prefix, tmp_path, device):
    script = [sys.executable, "-I", "-S", ROOT / "tests/serving/through_ctypes.py"]
    engine = save_lookup(tmp_path / "lookup.engine", device)
    lines = output_of(
        *script, prefix / "lib/libopweld_c.so", engine, device, "3", "10", "0"
    ).splitlines()
    assert lines[::2] == ["[6.0, 7.0]", "[0.0, 1.0]"]
    assert "the index 10 is outside" in lines[1]
