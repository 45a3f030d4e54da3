import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ctrlab.util.sorting import sort_words


@given(st.sampled_from([0, 1, 2, 100, 20_000, 70_000]), st.integers(0, 63), st.integers(0, 40), st.booleans())
def test_it_is_a_stable_sort_by_the_higher_bits(count, used_bits, ignored_bits, is_skewed):
    random = np.random.default_rng(count)
    words = random.integers(0, (1 << used_bits) - 1, count, endpoint=True)
    if is_skewed:
        words >>= random.integers(0, 63, count)
    expected = words[np.argsort(words >> ignored_bits, kind="stable")]
    sort_words(words, ignored_bits)
    assert np.array_equal(words, expected)
