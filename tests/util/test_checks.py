import numpy as np
import pytest

from ctrlab.errors import UsageError
from ctrlab.util.checks import whole_number


@pytest.mark.parametrize("value", [1, 1e0, True, np.uint8(1), np.float32(1), np.array(1)])
def test_whatever_python_counts_with_becomes_a_plain_int(value):
    number = whole_number("count", value, 1, 1)
    assert number == 1
    assert type(number) is int


@pytest.mark.parametrize("value", [1.5, float("nan"), float("inf"), "1", None, [1]])
def test_anything_else_is_refused_by_name(value):
    with pytest.raises(UsageError, match="count must be a whole number"):
        whole_number("count", value)
