import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctrlab.logs import parser as parser_module
from ctrlab.logs.layout import Layout
from ctrlab.logs.parser import Parser
from ctrlab.logs.plain import MISSING_WORDS, parse_line

FUZZER = Path(__file__).with_name("fuzz_parser.py")


def fuzz(cases, **environment):
    done = subprocess.run(
        [sys.executable, FUZZER, str(cases)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    good, bad = map(int, done.stdout.split())
    assert good > cases and bad > cases


@pytest.mark.slow
def test_compiled_parser_equals_the_plain_one():
    fuzz(400)


@pytest.mark.slow
def test_no_read_leaves_its_buffer_on_a_cpu_without_vector_extensions(tmp_path):
    fuzz(400, NUMBA_BOUNDSCHECK="1", NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))


@pytest.mark.slow
def test_bounds_checks_reach_the_wide_loads(tmp_path):
    program = (
        "import numba, numpy, ctrlab.util.native as n\n"
        "read = numba.njit(lambda text, at: n.bytes_equal(text, at, 0))\n"
        "print(read(numpy.zeros(64, 'u1'), 0)); read(numpy.zeros(64, 'u1'), 1)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True
    )
    assert done.stdout == "-1\n" and "IndexError" in done.stderr


@pytest.mark.parametrize("spell", [repr, "{:.18e}".format, "{:.3f}".format])
@given(st.lists(st.floats(-1e38, 1e38) | st.integers(-(10**20), 10**20), min_size=1, max_size=50))
def test_numbers_round_as_python_rounds_them(spell, numbers):
    text = "\n".join(map(spell, numbers)).encode()
    parser = Parser(Layout.plain(False, ("x",), ()))
    parser.space(len(text))[:] = np.frombuffer(text, np.uint8)
    (block,) = parser.blocks()
    assert block.numbers[0].tolist() == np.array([float(spell(number)) for number in numbers], np.float32).tolist()


@pytest.mark.parametrize("form", [b"%s;%s\n", b'"%s";"%s"\r\n', b" %s ;\t%s \n"])
def test_ordinary_spellings_never_reach_the_plain_parser(monkeypatch, form):
    numbers = b"260.0 +2.6E2 0,125 1234,567 9223372036854775807 0.09473684210526316 1e-40 1e-300".split()
    numbers += [*MISSING_WORDS, *map(bytes.upper, MISSING_WORDS)]
    labels = b"true False TRUE 1.0 0 1.000000000000000000e+00".split()
    lines = [form % (label, number) for number in numbers for label in labels]
    layout = Layout(("y", "x"), "y", ("x",), (), ";", quoted=True)
    expected = np.array([parse_line(line[:-1], layout)[0] for line in lines], np.float32)
    monkeypatch.delattr(parser_module, "parse_line")
    text = b"".join(lines)
    parser = Parser(layout)
    parser.space(len(text))[:] = np.frombuffer(text, np.uint8)
    (block,) = parser.blocks()
    assert block.numbers.T.tobytes() == expected.tobytes()


def test_a_token_that_begins_with_a_nul_after_a_bad_row_is_not_followed():
    text = b"1\ta-long-token\n7\tx\n1\t\0abcdefg\n"
    parser = Parser(Layout.plain(True, (), ("c",)))
    parser.space(len(text))[:] = np.frombuffer(text, np.uint8)
    (block,) = parser.blocks()
    assert (block.rows, [row.line for row in block.bad]) == (1, [2])
