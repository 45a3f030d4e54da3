import re

import nbformat
import pytest
import yaml

from ctrlab import UsageError
from ctrlab.lab.notebooks import choose, copy_notebooks, parameters_for

NOTEBOOKS = choose()


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)
def test_conventions(notebook):
    assert notebook.question.endswith("?")
    for preset in ("smoke", "full"):
        overrides = yaml.safe_load((notebook.path.parent / f"presets/{preset}/{notebook.name}.yaml").read_text())
        assert all(type(value) is type(notebook.defaults[name]) for name, value in overrides.items())
    for other in NOTEBOOKS:  # -p sets a name in every notebook that has it
        assert all(type(other.defaults.get(name, value)) is type(value) for name, value in notebook.defaults.items())


def test_every_link_works_in_a_copy(tmp_path):
    copy_notebooks(tmp_path / "mine")
    cells = [cell for path in tmp_path.glob("mine/*.ipynb") for cell in nbformat.read(path, as_version=4).cells]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    links = re.findall(r"\]\((?!https://)([^)#]+)", prose)
    assert links and [link for link in links if not (tmp_path / "mine" / link).exists()] == []


def test_typed_parameters_take_the_kind_of_their_default():
    typed = {"rows": "1e3", "min_counts": "[2, 4]", "most_idle": "1", "recorded": "7"}
    chosen = parameters_for(NOTEBOOKS, "smoke", typed)
    assert {parameters["rows"] for parameters in chosen.values()} == {1000}
    found = chosen["02_word2id"]["min_counts"], chosen["01_segment"]["most_idle"], chosen["06_hash_maps"]["recorded"]
    assert repr(found) == "([2, 4], 1.0, '7')"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("repeats", "0", "a whole number of 1 or more"),
        ("seed", "1.5", "a whole number of 0 or more"),
        ("step_ms", "nan", "a number of 0 or more"),
        ("min_counts", "[]", "a list"),
        ("min_counts", "1,two", "each of min_counts must be a whole number"),
    ],
)
def test_a_parameter_of_another_kind_is_refused(name, text, message):
    with pytest.raises(UsageError, match=message):
        parameters_for(NOTEBOOKS, "smoke", {name: text})


def test_notebooks_are_chosen_by_number_or_name():
    chosen = choose(["5,word2id", "notebooks/01_segment.ipynb"])
    assert [notebook.name for notebook in chosen] == ["01_segment", "02_word2id", "05_shuffle"]
