import ast

import numba
import numpy as np
from conftest import ROOT

from ctrlab.logs import tokens
from ctrlab.logs.keys import Keys, string_array, string_keys


def test_the_search_for_a_long_token_counts_no_references():
    """Each count is an atomic instruction, and they cost more than the search itself."""
    keys = Keys.of_text(*string_keys(string_array(np.array([0, 12]), np.frombuffer(b"a long token", np.uint8))))
    words = np.zeros(8, np.int64)
    # Code that comes from numba's cache cannot be inspected.
    step = numba.jit(**tokens._probe_long.targetoptions)(tokens._probe_long.py_func)
    assert step(words, 62, words, np.zeros(8, np.uint8), keys.words[0], keys.long.text, keys.long.hashes[0]) % 2 == 0
    code = step.inspect_llvm(step.signatures[0])
    own_code = code[code.index("\ndefine ") :].split("\n}\n")[0]
    assert "_probe_long" in own_code
    assert "NRT_incref" not in own_code and "atomicrmw" not in own_code


def test_steps_return_only_numbers():
    """numba does not refuse a step that returns one of its arguments, and would free that array too early."""
    trees = [ast.parse(file.read_text(encoding="utf-8")) for file in (ROOT / "lib/ctrlab").rglob("*.py")]
    functions = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    steps = [function for function in functions if "inlined" in map(ast.unparse, function.decorator_list)]
    assert steps
    for step in steps:
        returned = ast.unparse(step.returns).removeprefix("tuple[").removesuffix("]").split(", ")
        assert set(returned) <= {"None", "bool", "int", "float", "np.float32"}, step.name
