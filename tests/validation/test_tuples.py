from collections import Counter

import pytest

from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.validation.suite import run_suite
from ltv_tasks.validation.tuples import VIOLATION_DESCRIPTIONS, check_attribution, check_steps, describe_attribution

IMPRESSION_COUNT = 9
CLEAN_AUDIT = {"steps": IMPRESSION_COUNT} | dict.fromkeys(VIOLATION_DESCRIPTIONS, 0)


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path)


def validate_audit(workspace, audit):
    return run_suite(workspace, "tuples", "2025-01-01", lambda: check_steps(audit, IMPRESSION_COUNT))


def test_a_clean_audit_passes(workspace):
    assert validate_audit(workspace, CLEAN_AUDIT).passed


def test_a_day_without_steps_fails_every_check(workspace):
    assert len(validate_audit(workspace, {}).failures) == 1 + len(VIOLATION_DESCRIPTIONS)


def test_a_violation_fails_only_its_check(workspace):
    result = validate_audit(workspace, CLEAN_AUDIT | {"false_terminals": 1})
    assert [check.name for check in result.failures] == ["no_false_terminals"]


def test_a_day_of_only_anonymous_impressions_passes_without_steps(workspace):
    assert run_suite(workspace, "tuples", "2025-01-01", lambda: check_steps({}, 0)).passed


@pytest.mark.parametrize(
    ("order_counts", "max_share", "is_passed"),
    [
        ({"last_click": 50, "none": 950}, 0.99, True),
        ({"last_click": 50, "none": 950}, 0.5, False),
        ({"none": 1000}, 0.99, False),
        ({"none": 1000}, 1, True),
        ({"none": 3}, 0.5, True),
        ({"last_impression": 100, "anonymous": 10_000, "unknown": 10_000}, 0.1, True),
    ],
)
def test_the_unattributed_share_is_limited_with_a_margin_for_noise(workspace, order_counts, max_share, is_passed):
    result = run_suite(workspace, "tuples", "2025-01-01", lambda: check_attribution(Counter(order_counts), max_share))
    assert result.passed == is_passed


def test_the_attribution_is_described_by_its_shares():
    assert describe_attribution(Counter(last_click=1, none=3)) == (
        "Of 4 orders without an impression_id, 25.0% go to a click, 75.0% are unattributed."
    )
