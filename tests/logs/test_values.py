"""Times, lists and labels, column by column."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctrlab
from ctrlab.logs.description import MAX_LIST, ListColumn
from ctrlab.logs.keys import strings_of
from ctrlab.logs.labels import check_positive, labels_of
from ctrlab.logs.lists import lists_of
from ctrlab.logs.times import format_of_digits, microseconds

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
INDIA = timezone(timedelta(hours=5, minutes=30))
MOMENTS = st.datetimes(datetime(1975, 1, 1), datetime(2200, 1, 1), timezones=st.just(UTC))


def since_1970(moment, unit=timedelta(microseconds=1)):
    return (moment - EPOCH) // unit


# How a time is written, and the microseconds to which that rounds it down.
SPELLINGS = [
    (lambda moment: moment.isoformat(), 1),
    (lambda moment: str(moment.replace(tzinfo=None)), 1),
    (lambda moment: moment.astimezone(INDIA).isoformat(), 1),
    (lambda moment: f"{moment.astimezone(INDIA):%Y-%m-%d %H:%M:%S%z}", 10**6),
    (lambda moment: f"{moment:%Y-%m-%dT%H:%M:%S.%f}999Z", 1),
    (lambda moment: f"{moment:%Y-%m-%d %H:%M:%S} UTC", 10**6),
    (lambda moment: f" {moment:%Y/%m/%d %H:%M} ", 60 * 10**6),
    (lambda moment: f"{moment:%Y-%m-%d}", 86400 * 10**6),
    (lambda moment: str(since_1970(moment) // 10**6), 10**6),
    (lambda moment: f"{since_1970(moment) // 10**6}.{moment.microsecond:06}", 1),
    (lambda moment: str(since_1970(moment) // 1000), 1000),
    (lambda moment: str(since_1970(moment)), 1),
    (lambda moment: str(since_1970(moment) * 1000), 1),
]


@given(st.lists(MOMENTS, min_size=1, max_size=4), st.lists(st.sampled_from(SPELLINGS), min_size=1, max_size=2))
def test_a_time_means_the_same_whatever_its_neighbours_are(moments, spellings):
    pairs = [(spell(moment), since_1970(moment) // step * step) for spell, step in spellings for moment in moments]
    times, causes = microseconds(pa.array([text for text, _ in pairs]), None)
    assert (times.tolist(), causes) == ([time for _, time in pairs], {})


@pytest.mark.parametrize(
    ("column", "time_format"),
    [
        (pa.array([1413849600], pa.timestamp("s")), None),
        (pa.array([1413849600 * 10**9], pa.timestamp("ns", "Asia/Tokyo")), None),
        (pa.array([datetime(2014, 10, 21).date()]), None),
        (pa.array([1413849600], pa.int32()), None),
        (pa.array([1413849600000.0]), None),
        (pa.array([14102100]), "%y%m%d%H"),
        (pa.array(["21/10/2014 00:00"]), "%d/%m/%Y %H:%M"),
    ],
)
def test_times_of_each_type(column, time_format):
    times, causes = microseconds(column, time_format)
    assert (times.tolist(), causes) == ([1413849600 * 10**6], {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("03/04/2026", "Give --time-format"),
        ("86400", "unit of the time 86400 is not clear"),
        ("2026-02-30", "is not a time"),
        ("NaT", "missing"),
        (None, "missing"),
    ],
)
def test_an_ambiguous_or_bad_time_is_a_bad_row(text, cause):
    _, causes = microseconds(pa.array(["2026-01-01", text]), None)
    assert list(causes) == [1]
    assert cause in causes[1]


def test_digits_are_a_date_only_where_they_can_be_nothing_else():
    assert format_of_digits(["14102100", "14102123"]) == "%y%m%d%H"
    assert format_of_digits(["20261230"]) == "%Y%m%d"
    assert format_of_digits(["1413849600"]) is None
    with pytest.raises(ctrlab.Error, match="--time-format %Y%m%d%H or seconds"):
        format_of_digits(["2026121400"])


def split(column, sep="|", last=None):
    (lengths, keys), causes = lists_of(column, ListColumn("items", sep, "items", last))
    assert not causes
    items = strings_of(keys).to_pylist()
    return [items[end - length : end] for length, end in zip(lengths, np.cumsum(lengths), strict=True)]


@given(
    st.lists(st.none() | st.text("ab é|:long", max_size=25), max_size=6),
    st.sampled_from(["|", "::", " ", "é"]),
    st.none() | st.integers(1, 3),
)
def test_lists_are_split_as_python_splits_them(cells, sep, last):
    stripped = [[item.strip(" ") for item in (cell or "").split(sep)] for cell in cells]
    expected = [list(filter(None, items))[-(last or 0) :] for items in stripped]
    assert split(pa.array(["sliced off", *cells], pa.string())[1:], sep, last) == expected
    assert split(pa.array([["sliced off"], *stripped], pa.list_(pa.string()))[1:], sep, last) == expected


@pytest.mark.parametrize(
    ("cell", "sep"),
    [("['a', 'b, c']", ","), ('["a","b, c"]', ","), ('{a,"b, c"}', ","), ("['a' 'b, c']", " ")],
)
def test_the_brackets_and_quotes_of_a_printed_list_are_not_items(cell, sep):
    assert split(pa.array([cell, "[]"]), sep) == [["a", "b, c"], []]


def test_a_list_over_the_limit_is_a_bad_row_unless_last_shortens_it():
    column = pa.array(["a", "x|" * (MAX_LIST + 1)])
    _, causes = lists_of(column, ListColumn("items", "|", "items", None))
    assert list(causes) == [1]
    assert "`last`" in causes[1]
    assert split(column, last=2) == [["a"], ["x", "x"]]


@pytest.mark.parametrize(
    ("values", "positive", "clicks"),
    [
        (["-1", "1", "+1"], 1, [0, 1, 1]),
        ([3.5, 4, 5], ">=4", [0, 1, 1]),
        (["0.1", "0.2"], "0.1", [1, 0]),
        ([0, 2, 7], "!=0", [0, 1, 1]),
        (["Yes", " yes ", "no"], "yes", [1, 1, 0]),
        (["click", "none", "buy"], "!=none", [1, 0, 1]),
        ([True, False], True, [1, 0]),
        (["true", "FALSE"], "false", [0, 1]),
    ],
)
def test_positive_says_what_a_click_is(values, positive, clicks):
    labels, causes = labels_of(pa.array(values), check_positive(positive), False)
    assert (labels.tolist(), causes) == (clicks, {})


@pytest.mark.parametrize("positive", ["yes", ">=4"])
def test_a_missing_label_is_a_bad_row_and_not_a_negative(positive):
    _, causes = labels_of(pa.array(["4", None, "NA"]), positive, False)
    assert causes == dict.fromkeys([1, 2], "the label is missing")


@pytest.mark.parametrize("positive", ["", ">=", ">yes", "=>4", [1]])
def test_a_test_that_makes_no_sense_is_refused(positive):
    with pytest.raises(ctrlab.Error, match="positive must be"):
        check_positive(positive)
