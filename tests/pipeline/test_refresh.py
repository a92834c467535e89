from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from ltv_ranker.recall.posteriors import Posteriors
from ltv_tasks import Bandit
from ltv_tasks.bandit import clusters
from ltv_tasks.cli import app
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.ingest import ingest_days
from ltv_tasks.pipeline.refresh import refresh_posteriors
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.simulation.catalog import SimulatedShop

ITEMS = SimulatedShop(size=110).create_items()[0]
ITEMS = ITEMS.append_column("title", pa.array(f"<script>alert({index})</script>" for index in range(110)))
SHOWN_ITEM_IDS = ITEMS["item_id"].to_pylist()[:50]


def generate_counts(day, rate=0.05):
    rng = np.random.default_rng(day)
    hours = [datetime(2025, 1, day) + timedelta(hours=hour) for hour in range(24) for _ in SHOWN_ITEM_IDS]
    successes = rng.binomial(20, rate * np.tile(np.linspace(0.5, 1.5, 50), 24))
    return pa.table(
        {"item_id": SHOWN_ITEM_IDS * 24, "timestamp": hours, "impressions": [20] * 1200, "successes": successes}
    )


def land_and_build(home, **files):
    for name, table in files.items():
        directory = home / "landing" / name.partition("_")[0]
        directory.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, directory / f"{name}.parquet")
    workspace = Workspace.open(home)
    ingest_days(workspace)
    build_marts(workspace)
    return workspace


def read_stored_table(workspace, version, name="posteriors"):
    return pq.read_table(workspace.artifacts_directory / "bandit" / version / f"{name}.parquet")


def test_refresh_returns_none_before_a_build(tmp_path):
    assert refresh_posteriors(Workspace.open(tmp_path)) is None


def test_new_counts_and_items_publish_a_new_version(tmp_path, monkeypatch):
    workspace = land_and_build(tmp_path, counts_1=generate_counts(1), counts_2=generate_counts(2), items=ITEMS[:100])
    registry = ArtifactRegistry(workspace, "bandit")
    first_version = refresh_posteriors(workspace)
    assert refresh_posteriors(workspace) == first_version  # it still awaits promotion
    registry.promote_version(first_version)
    assert refresh_posteriors(workspace) is None

    bandit = Bandit(ITEMS[:100])
    for counts in (generate_counts(2), generate_counts(1)):
        bandit.update(counts["item_id"], counts["impressions"], counts["successes"], counts["timestamp"])
    assert read_stored_table(workspace, first_version) == bandit.posteriors()
    report = (workspace.reports_directory / "bandit" / f"{first_version}.html").read_text()
    assert "&lt;script&gt;alert(99)" in report
    assert "<script>" not in report

    # New items join the champion's clusters without a fit, and a day landed twice counts once.
    monkeypatch.setattr(clusters, "_fit_density_labels", None)
    second_version = refresh_posteriors(
        land_and_build(tmp_path, counts_3=generate_counts(3), counts_again=generate_counts(2), items=ITEMS)
    )
    registry.promote_version(second_version)
    assert read_stored_table(workspace, second_version, "clusters")[:100] == read_stored_table(
        workspace, first_version, "clusters"
    )
    assert sum(read_stored_table(workspace, second_version)["impressions"].to_pylist()) == 3 * 24 * 50 * 20
    assert len(Posteriors.load(registry.open_champion()).recall(500, np.random.default_rng(0))) == 110

    explanation = CliRunner().invoke(app, ["explain", "sku-0000109", "--home", str(tmp_path)]).output
    assert "0 successes in 0 impressions, cold" in explanation
    assert explanation.count("successes in 1,440 impressions") == 5


def test_refresh_needs_no_items_table_and_a_failed_gate_blocks_every_run(tmp_path):
    workspace = land_and_build(tmp_path, counts_1=generate_counts(1), counts_2=generate_counts(2, rate=0.005))
    for _ in range(2):
        with pytest.raises(CheckFailedError, match="recent_success_rate"):
            refresh_posteriors(workspace)
    registry = ArtifactRegistry(workspace, "bandit")
    assert (registry.list_versions(), registry.open_champion()) == (["v000001"], None)
    assert read_stored_table(workspace, "v000001")["item_id"].to_pylist() == SHOWN_ITEM_IDS
    assert "failed their gate" in (workspace.reports_directory / "bandit" / "v000001.html").read_text()


def test_the_better_item_has_the_higher_posterior_although_it_is_shown_lower(tmp_path):
    """Both items' rates in slot 3 are a quarter of those in slot 1, which are 20% and 40%."""
    cells = [("high", 1, 900, 180), ("high", 3, 100, 5), ("low", 1, 100, 40), ("low", 3, 900, 90)]
    impressions = pa.Table.from_pylist(
        [
            {
                "user_id": f"{item_id}-{slot}-{index}",
                "item_id": item_id,
                "timestamp": datetime(2025, 1, 1, index % 24),
                "slot": slot,
                "converted": index < success_count,
            }
            for item_id, slot, trial_count, success_count in cells
            for index in range(trial_count)
        ]
    )
    workspace = land_and_build(tmp_path, impressions=impressions)
    posteriors = read_stored_table(workspace, refresh_posteriors(workspace)).to_pandas()
    assert posteriors.impressions.tolist() == pytest.approx([925, 325], rel=0.03)
    assert (posteriors.alpha / (posteriors.alpha + posteriors.beta)).tolist() == pytest.approx([0.2, 0.4], rel=0.1)
    item_counts = pq.read_table(workspace.data_directory / "current" / "item_counts")
    assert len(item_counts) == 2 * 24
    assert "slot" not in item_counts.column_names
