from datetime import date

import pytest

from ltv_tasks.orchestration.catch_up import find_catch_up_start
from ltv_tasks.registry.span import Span


def create_day(number):
    return date(2025, 3, number)


@pytest.mark.parametrize(
    ("first", "last", "skipped", "expected"),
    [
        (1, 19, [], 20),  # no downtime
        (1, 16, [], 17),
        (1, 21, [18, 19, 20], 18),  # the hourly refresh has loaded today first
        (18, 19, [], 20),  # no day before the first one is added
        (1, 5, [], 13),
    ],
)
def test_a_scheduled_run_adds_the_unloaded_days_of_the_last_week(first, last, skipped, expected):
    span = Span(first_day=create_day(first), last_day=create_day(last), skipped_days=list(map(create_day, skipped)))
    assert find_catch_up_start(span, create_day(20)) == create_day(expected)


def test_the_first_scheduled_run_loads_only_its_own_day():
    assert find_catch_up_start(None, create_day(20)) == create_day(20)
