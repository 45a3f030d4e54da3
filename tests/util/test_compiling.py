import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctrlab.util.compiling import MESSAGE, announcing_compilation

SOURCE = """
from ctrlab.util.native import kernel

@kernel
def double(number):
    return 2 * number
"""


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """As a new process would find it: not compiled, unless it is in numba's cache."""
    (tmp_path / "loops.py").write_text(SOURCE)

    def load(module_name="ctrlab.loops"):
        spec = importlib.util.spec_from_file_location(module_name, tmp_path / "loops.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, module_name, module)
        spec.loader.exec_module(module)
        return module.double

    return load


def test_one_line_says_so_only_when_the_cache_lacks_a_kernel(new_kernel, capsys):
    for expected in (f"{MESSAGE}\n", ""):
        with announcing_compilation(), ThreadPoolExecutor(2) as pool:
            assert list(pool.map(new_kernel(), [1, 1.5])) == [2, 3]
        assert capsys.readouterr() == ("", expected)


@pytest.mark.parametrize(("module", "quiet"), [("ctrlab.loops", True), ("users_own", False)])
def test_quiet_and_the_users_own_functions_say_nothing(new_kernel, capsys, module, quiet):
    with announcing_compilation(quiet):
        assert new_kernel(module)(1) == 2
    assert capsys.readouterr() == ("", "")
