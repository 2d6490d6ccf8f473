"""A written time has one reading, or one refusal, in a column and in a message."""

from datetime import UTC, datetime

import numpy as np
import pytest

from edge_ml.data.readers.times import from_written
from gateway.decoding import Decoding, Rejected
from gateway.decoding.timestamps import required

NOON = datetime(2025, 3, 4, 12, tzinfo=UTC).timestamp()
HOUR = 3600


def in_a_column(*texts, dates=None):
    return from_written(np.array(texts, object), dates, "log.csv").seconds.tolist()


def in_a_message(text, **settings):
    return required(text, "t", Decoding(**settings)).t


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("2025-03-04T12:00:00.25Z", NOON + 0.25),
        ("2025-03-04t12:00:00z", NOON),
        ("2025-03-04 12:00:00,25", NOON + 0.25),
        ("2025-03-04 12", NOON),
        ("2025-03-04", NOON - 12 * HOUR),
        ("2025-03-04T11:59:60Z", NOON),
        ("2025-03-04T17:30:00+05:30", NOON),
        ("2025-03-04 13:00:00 +0100 CET", NOON),
        ("2025-03-04 12:00 EST", NOON + 5 * HOUR),
        ("2025-03-04 14:00:00 CEST", NOON),
        ("2025-03-04 12:00:00 IST", NOON),
        ("2025/03/04 12:00:00 UTC", NOON),
        ("2025-03-04_12-00-00", NOON),
        ("20250304T120000.5Z", NOON + 0.5),
        ("20250304T130000+0100", NOON),
        ("20250304 12:00", NOON),
        ("Tue, 04 Mar 2025 07:00:00 EST", NOON),
        ("Tue Mar 04 2025 13:00:00 GMT+0100 (CET)", NOON),
        ("Tue Mar 04 2025 13:00:00 GMT+0100 (Central European Standard Time)", NOON),
        ("Tue Mar  4 13:00:00 CET 2025", NOON),
        ("March 4th, 2025 at 9:00 AM GMT-3", NOON),
        ("04-Mar-25 12:00:00 PM", NOON),
        ("04MAR2025:12:00:00", NOON),
        ("4 OCT 2025 12:00", NOON + 214 * 24 * HOUR),
        ("2025-Mar-04 12:00", NOON),
        ("Mar  4 12:00:00", datetime(1972, 3, 4, 12, tzinfo=UTC).timestamp()),
        ("1 days 02:00:00", 26 * HOUR),
        ("12:00 EST", 17 * HOUR),
        ("15:10", 15 * HOUR + 600),
        ("15:10.5", 910.5),
        ("9:05:00:020", 9 * HOUR + 300.02),
    ],
)
def test_a_column_and_a_message_read_a_time_alike(text, seconds):
    assert [*in_a_column(text), in_a_message(text)] == pytest.approx([seconds] * 2, abs=1e-6, rel=0)


@pytest.mark.parametrize(
    "text",
    ["noon", "now", "2025-02-30 12:00", "2025-03-04 12.15", "12:61", "31 Feb 2025", "Mar 2025", "9" * 400 + " days"],
)
def test_a_column_and_a_message_refuse_alike(text):
    assert np.isnan(in_a_column(text)).all()
    with pytest.raises(Rejected, match="bad_time"):
        in_a_message(text)


@pytest.mark.parametrize(("text", "dates"), [("04.03.2025", "dmy"), ("3/4/25", "mdy"), ("25-03-04", "ymd")])
def test_a_message_needs_the_order_of_its_date(text, dates):
    text += " 12:00"
    assert [*in_a_column(text, dates=dates), in_a_message(text, dates=dates)] == [NOON] * 2
    with pytest.raises(Rejected, match="set dates"):
        in_a_message(text)


@pytest.mark.parametrize("text", ["2025-03-04T21:00:00", "4 Mar 2025 21:00", "2025/03/04 7:00 EST", "20250304T120000Z"])
def test_a_routes_zone_counts_only_where_a_date_states_none(text):
    assert in_a_message(text, time_zone="Asia/Tokyo") == NOON


def test_a_zones_name_keeps_time_running_when_summer_ends():
    assert np.diff(in_a_column("2025-11-02 01:59:59 EDT", "2025-11-02 01:00:00 EST")).tolist() == [1]


def test_a_date_that_a_spreadsheet_has_rewritten_is_no_time():
    assert np.isnan(in_a_column("2025-12-03", "13/03/2025", "14/03/2025")).tolist() == [True, False, False]
