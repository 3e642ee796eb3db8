from datetime import datetime

import pytest

from gradmint_node.hours import Hours
from gradmint_protocol.errors import BadInput


@pytest.mark.parametrize(
    ("hours", "now", "job_minutes", "allowed"),
    [
        ("23:00-07:00", "23:00", 0, True),
        ("23:00-07:00", "22:59", 0, False),
        ("23:00-07:00", "23:55", 10, True),
        ("23:00-07:00", "06:45", 10, True),
        ("23:00-07:00", "06:55", 10, False),
        ("23:00-07:00", "07:00", 0, False),
        ("9:00 - 17:00", "12:00", 10, True),
        ("18:00-24:00", "23:55", 10, False),
        ("00:00-24:00", "23:55", 10, True),
    ],
)
def test_a_job_must_end_within_the_hours(hours, now, job_minutes, allowed):
    assert Hours.parse(hours).allow(datetime.fromisoformat(f"2027-01-02 {now}"), 60 * job_minutes) == allowed


@pytest.mark.parametrize("text", ["", "23:00", "23-07", "25:00-07:00", "1:00-2:00-3:00"])
def test_other_text_is_refused(text):
    with pytest.raises(BadInput, match="23:00-07:00"):
        Hours.parse(text)


def test_hours_too_short_for_a_job_are_refused():
    Hours.parse("23:00-07:00").check_fits(3 * 3600)
    Hours().check_fits(48 * 3600)
    with pytest.raises(BadInput, match="takes 3:00:00"):
        Hours.parse("23:00-01:00").check_fits(3 * 3600)
