import os
import sys

import psutil
import pytest

from ctrlab.util.memory import zeroed_words


@pytest.mark.parametrize("count", [0, 5, 1 << 17, (1 << 17) + 1])
def test_words_are_zeros_that_can_be_written(count):
    words = zeroed_words(count)
    words += 1
    assert words.shape == (count,) and words.dtype == "int64" and (words == 1).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory otherwise")
def test_dropped_words_go_back_to_the_system():
    for _ in range(3):  # malloc keeps a size only once it has seen it freed
        words = zeroed_words(2 << 20)
        words[:] = 1
        holding = psutil.Process().memory_info().rss
        del words
        assert holding - psutil.Process().memory_info().rss > 12 << 20


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_has_its_own_copy():
    words = zeroed_words(1 << 18)
    if (child := os.fork()) == 0:
        words[0] = 1
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert words[0] == 0


def test_too_many_words_are_a_memory_error():
    with pytest.raises(MemoryError):
        zeroed_words(1 << 57)
