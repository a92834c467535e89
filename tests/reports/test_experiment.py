from datetime import date

import pytest
from support.pages import extract_text

from ltv_tasks.experiment.readout import Readout
from ltv_tasks.reports.experiment import render_experiment_page

METRICS = {
    "conversions": {"treatment": 0.55, "control": 0.5, "lift": 0.1, "low": 0.02, "high": 0.18},
    "conversion_rate": {"treatment": 0.11, "control": 0.1, "lift": 0.1},
    "impressions": {"treatment": None, "control": None},
    "revenue": {"treatment": 1.0, "control": 2.0, "lift": -0.5, "low": -0.6, "high": -0.4},
}
FIRST_DAY = date(2025, 3, 1)
LAST_DAY = date(2025, 3, 2)


def create_period(first_day, last_day):
    return {"first": first_day, "last": last_day, "final": last_day < LAST_DAY, "metrics": METRICS}


@pytest.fixture
def readout_document():
    """The keys of readout.json in release 0.1."""
    return {
        "name": "spring",
        "share": 0.4,
        "treated_users": 4000,
        "control_users": 6000,
        "ratio_mismatch": False,
        "users_in_both_groups": 0,
        "follows_hash": True,
        "missing_days": [],
        "overall": create_period(FIRST_DAY, LAST_DAY),
        "weeks": [create_period(FIRST_DAY, LAST_DAY) | {"bidder_spread": {"conversions": 0.01}}],
        "days": [create_period(day, day) for day in (FIRST_DAY, LAST_DAY)],
        "bidders": {"acme": METRICS},
    }


def test_the_page_shows_the_overall_result_the_periods_and_the_bidders(readout_document):
    page = render_experiment_page(Readout.model_validate(readout_document))
    text = extract_text(page)
    assert "Experiment spring 2025-03-01 to 2025-03-02. 4,000 users in treatment and 6,000 in control" in text
    assert "Recommendation Do not launch. The change in conversions per user is +10.0% (+2.0% to +18.0%)" in text
    assert "Conversions per user 0.5000 0.5500 +10.0% +2.0% to +18.0%" in text
    assert "Conversion rate 10.000% 11.000% +10.0% too few users" in text
    assert "2025-03-02 conversions may still arrive" in text
    assert "acme +10.0%" in text
    assert '<td class="number bad">-50.0%' in page
    assert page.count('src="data:image/svg+xml;base64,') == 2


def test_a_warning_replaces_the_conclusion(readout_document):
    readout = Readout.model_validate(readout_document | {"ratio_mismatch": True, "bidders": {}})
    page = render_experiment_page(readout)
    text = extract_text(page)
    assert readout.warnings[0] in text
    assert "Do not decide" in text
    assert "Do not launch" not in text
    assert 'class="number bad"' not in page
    assert "Land an items table with a bidder_id column" in text
