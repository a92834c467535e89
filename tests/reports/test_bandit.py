from datetime import datetime

import pyarrow as pa
import pytest
from support.pages import extract_text

from ltv_ranker.artifacts.manifest import read_manifest
from ltv_tasks import Bandit
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.reports.bandit import render_bandit_report

ITEMS = pa.table(
    {
        "item_id": ["a", "b", "new"],
        "title": ["<script>", "Boots", "Sandals"],
        "category": ["shoes", "shoes", "shoes"],
        "embedding": [[1.0, 0.0], [0.8, 0.6], [0.6, 0.8]],
    }
)
COUNTS = pa.table(
    {"item_id": ["a", "b"], "impressions": [3000, 1000], "successes": [150, 50], "period": [datetime(2025, 1, 1)] * 2}
)


def render_report(workspace, method, is_gate_passed=True, **gain):
    bandit = Bandit(ITEMS, method)
    bandit.update(COUNTS["item_id"], COUNTS["impressions"], COUNTS["successes"], COUNTS["period"])
    manifest = read_manifest(workspace.artifacts_directory / "bandit" / "v000002")
    manifest.summary |= {"method": method, "items": 3, "hot_items": 2, "impressions": 4000, "successes": 200}
    manifest.summary |= {"finding": "These logs allow no estimate."} | gain
    gate_result = read_validation_result(workspace, "bandit_gate", "v000002")
    gate_result.checks[0].passed = is_gate_passed
    return render_bandit_report(manifest, gate_result, bandit, bandit.posteriors(), COUNTS)


@pytest.mark.parametrize("method", ["learned", "sharing", "thompson"])
def test_the_report_shows_the_totals_clusters_gate_and_cold_items(workspace, method):
    page = render_report(workspace, method)
    text = extract_text(page)
    assert "These posteriors passed their gate." in text
    assert f"The method {method} used 4,000 impressions and 200" in text
    assert "Of 3 items, 2 are hot and 1 are cold." in text
    assert "3 2 4,000 5.00%" in text
    assert "passed proper_posteriors" in text
    assert "new Sandals" in text
    assert ("each item alone ±" in text) == (method == "learned")
    assert ("Neighbour Weight" in text) == (method != "thompson")
    assert page.count('src="data:image/svg+xml;base64,') == 2
    assert "a <script>" in text
    assert "<script>" not in page


def test_the_report_shows_a_failed_gate(workspace):
    text = extract_text(render_report(workspace, "thompson", is_gate_passed=False))
    assert "These posteriors failed their gate" in text
    assert "failed one_posterior_an_item" in text


def test_the_report_shows_the_gain_or_why_there_is_no_estimate(workspace):
    text = extract_text(render_report(workspace, "thompson", finding="+5%.", lift=0.05, lift_low=-0.1, lift_high=0.2))
    assert "Estimated gain +5%. The interval includes zero" in text
    assert "Estimated gain These logs allow no estimate" in extract_text(render_report(workspace, "thompson"))
