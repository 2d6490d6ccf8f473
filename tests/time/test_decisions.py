"""The reader says how it found the time, and those decisions, given as options, read the same time."""

import io

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from edge_ml.data import Reading
from edge_ml.data.readers.columns import by_name, columns_of
from edge_ml.data.readers.time_columns import read_time
from edge_ml.errors import AmbiguousDatesError


def time_of(text, **reading):
    return read_time(by_name(columns_of("log.csv", pd.read_csv(io.StringIO(text))), set()), Reading(**reading))[0]


@pytest.mark.parametrize(
    ("text", "decided"),
    [
        ("millis\n0\n20\n40", (("millis",), "ms", None, False)),
        ("time\n1741000000\n1741000001", (("time",), "s", None, False)),
        ("time\n2025/04/03 10:00\n2025/04/03 10:01", (("time",), None, None, False)),
        ("time\n03/04/2025 10:00\n03/04/2025 10:01", (("time",), None, "dmy", False)),
        ("Date,Time\n04/14/2025,10:00\n04/14/2025,10:01", (("Time", "Date"), None, "mdy", True)),
        ("date\n45720.5\n45720.75", (("date",), None, None, False)),
        ("year,month,day\n2025,3,4\n2025,3,5\n2025,3,6", (("year", "month", "day"), None, None, False)),
    ],
)
def test_the_decisions_read_the_same_time_again(text, decided):
    time = time_of(text)
    assert (tuple(time.schema.time), time.unit, time.dates, time.dates_proved) == decided
    again = time_of(text, time=",".join(time.schema.time), time_unit=time.unit, dates=time.dates)
    assert_array_equal(again.seconds, time.seconds)


def test_dates_whose_order_matters_and_is_not_proved_have_their_own_error():
    with pytest.raises(AmbiguousDatesError, match="Pass --dates"):
        time_of("date\n01/02/2025\n01/03/2025\n01/04/2025")
