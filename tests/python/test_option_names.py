"""Messages name an option as the caller spells it. The C++ spelling is in file_test.cpp."""

import ctypes
import inspect
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import BUILD, ROOT, command, refused

import opweld
from opweld._options import Options

TABLE = (ROOT / "src/core/option_names.cpp").read_text()
ROWS = re.findall(r'\{"(\w+::\w+)", "(.*?)", "(.*?)", "(.*?)"\}', TABLE)


def define(graph):
    x = graph.input("x", "f32", [("rows", 1, 2, 8), 16])
    graph.output("y", x @ graph.constant(np.ones((16, 16), "float32")))


@pytest.fixture(scope="module")
def engine_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("options") / "a.engine"
    opweld.open_engine(define, device="cpu").save(path)
    return path


def open_from_c(path, **options):
    """Returns the error, if there is one. The library shares this process with the module."""
    library = ctypes.CDLL(BUILD / "src/libopweld_c.so")
    library.opweld_last_error.restype = ctypes.c_char_p
    words = [word.encode() for option in options.items() for word in option]
    array, engine = (ctypes.c_char_p * len(words))(*words), ctypes.c_void_p()
    status = library.opweld_engine_open(bytes(path), array, len(options), ctypes.byref(engine))
    library.opweld_engine_free(engine)
    return library.opweld_last_error().decode() if status else None


def test_an_error_names_the_option_as_each_caller_spells_it(engine_file):
    assert (
        "to use --shape, open" in command("build", engine_file, "--shape=x=2x16", status=1)["error"]
    )
    assert 'to use the option "shape", open' in open_from_c(engine_file, shape="x=2x16")
    with refused("to use shapes=, open"):
        opweld.open_engine(engine_file, shapes={"x": "2x16"})


def test_c_is_sent_to_the_command_for_an_option_that_it_lacks(engine_file):
    error = open_from_c(engine_file, precision="int8", rebuild="true")
    assert error.endswith("give `opweld build --calibrate` or `opweld build --range`")


def test_a_stored_warning_is_spelled_for_whoever_opens_the_engine(tmp_path, capfd):
    path, zeros = tmp_path / "a.engine", {"x": np.zeros((2, 16), "float32")}
    for is_built in (True, False):
        engine = opweld.open_engine(define, device="cpu", precision="int8", calibration=zeros)
        assert engine.was_built == is_built
        assert capfd.readouterr().err.endswith("give one with ranges=\n")
    engine.save(path)

    [warning] = command("inspect", path)["warnings"]
    assert warning.endswith("give one with --range")
    subprocess.run([BUILD / "opweld", "bench", path], check=True)
    assert capfd.readouterr().err.endswith("give one with --range\n")
    assert open_from_c(path) is None
    assert capfd.readouterr().err.endswith("give one with `opweld build --range`\n")


def test_a_batcher_spells_options_for_its_caller(engine_file):
    with opweld.Batcher(opweld.open_engine(engine_file), max_rows=1) as batcher:
        assert batcher.batching_obstacle == "max_rows= allows only one row"
        error = batcher.submit(x=np.zeros((9, 16), "float32")).exception(timeout=60)
    assert "a range in shapes= that holds" in str(error)


def test_the_spelling_holds_on_every_thread(engine_file):
    with ThreadPoolExecutor(1) as thread, refused("to use shapes=, open"):
        thread.submit(opweld.open_engine, engine_file, shapes={"x": "2x16"}).result()


def test_each_spelling_is_one_that_its_front_end_takes():
    flags = subprocess.check_output([BUILD / "opweld", "bench", "--help"], text=True).split()
    keywords = {"weights", *Options.__annotations__, *inspect.signature(opweld.Batcher).parameters}
    headers = "".join(path.read_text() for path in ROOT.glob("include/opweld/*.hpp"))
    c_options = re.findall(r'\{"(\w+)", ', (ROOT / "src/c_api/arguments.cpp").read_text())
    assert len(ROWS) > 20
    for cpp, flag, keyword, c in ROWS:
        owner, member = cpp.split("::")
        body = re.search(rf"struct {owner} {{.*?\n}};", headers, re.DOTALL)[0]
        assert re.search(rf" {member}( = .*)?;", body), cpp
        assert flag in (*flags, "")
        assert keyword in keywords
        assert c == "" or c in c_options
        assert c or flag


def test_the_library_names_options_only_through_the_table():
    known = {row[0] for row in ROWS}
    flags = "|".join(row[1] for row in ROWS if row[1])
    for path in (ROOT / "src").rglob("*.[ch]pp"):
        if path.parent.name == "cli" or path.stem == "option_names":
            continue
        # Adjacent literals are one text.
        texts = re.findall(r'"(?:\\.|[^"\\\n])*"', re.sub(r'"\n *"', "", path.read_text()))
        for text in texts:
            assert set(re.findall(r"\w+Options::\w+", text)) <= known, path
            # A whole command line for the user to run may have flags, but advice may not.
            assert not re.search(rf"\b(give|pass|set|use|with|or) ({flags})\b", text), path
