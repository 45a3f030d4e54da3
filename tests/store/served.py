"""What the tests of `Encoder` share."""

import numpy as np

import ctrlab

FIELDS = ("label", "dense", "sparse", "row", "weight", "time")


def prepare(log, out, **options):
    return ctrlab.prepare(log, out, quiet=True, sync=False, **options)


def assert_same(batch, expected):
    """In kind, shape, type and value."""
    assert type(batch) is type(expected)
    for field in FIELDS:
        values = getattr(batch, field, None)
        np.testing.assert_array_equal(values, getattr(expected, field, None), field, strict=True)
        assert values is None or (values.flags.c_contiguous and values.flags.writeable)
    lists = getattr(batch, "lists", None) or {}
    expected_lists = getattr(expected, "lists", None) or {}
    assert list(lists) == list(expected_lists)
    for name, ragged in lists.items():
        np.testing.assert_array_equal(ragged.values(), expected_lists[name].values(), name, strict=True)
        np.testing.assert_array_equal(ragged.offsets(), expected_lists[name].offsets(), name, strict=True)
