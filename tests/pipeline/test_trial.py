import json
import logging
from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.ranker import Ranker
from ltv_tasks.cli import app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.readout import write_readout
from ltv_tasks.pipeline.trial import run_trial
from ltv_tasks.simulation.world import World

pytestmark = pytest.mark.xdist_group("trial")


def create_plain_ranker(ranker):
    weights = ranker.model.weights.model_copy(update={"alpha": 0.0})
    return Ranker(ranker.settings, replace(ranker.model, weights=weights), ranker.posteriors)


@pytest.fixture(scope="module")
def finished_trial(tmp_path_factory):
    home = tmp_path_factory.mktemp("trial")
    # The effects are strong enough for the few held-out users to show them. Without such evidence, α would be 0.
    world = World(users=6000, long_term=2, conversion_rate=0.2)
    return home, run_trial(home, world, weeks=1, history_days=24, create_alternative=create_plain_ranker)


def test_the_loop_gains_conversions_within_its_budget(finished_trial):
    _, result = finished_trial
    assert result.truth.conversions > 2 * result.truth.conversions_error
    assert 0.005 < result.truth.payments_given_up < 0.015
    assert result.readout.warnings == result.readout.notes == []


def test_an_alternative_ranker_with_alpha_zero_has_no_effect(finished_trial):
    _, result = finished_trial
    assert result.alternative_truth.reward == 0
    assert result.alternative_truth.payments_given_up == pytest.approx(0, abs=1e-9)


def test_the_readout_equals_a_count_of_the_landed_files(finished_trial):
    home, result = finished_trial
    impressions = pd.concat(map(pd.read_parquet, sorted((home / "landing/impressions").iterdir())[24:]))
    impressions["converted"] = impressions.impression_id.isin(
        pd.read_parquet(home / "landing/conversions").impression_id
    )
    groups = impressions.assign(revenue=impressions.price * impressions.converted).groupby("experiment_group")
    user_counts = groups.user_id.nunique()
    for name, totals in {"conversions": groups.converted.sum(), "revenue": groups.revenue.sum()}.items():
        metric = result.readout.overall.metrics[name]
        assert [metric.control, metric.treatment] == pytest.approx((totals / user_counts).tolist())
    assert len(result.readout.days) == 7
    assert len(result.readout.bidders) == 18
    assert not result.readout.overall.final
    assert (
        json.loads((home / "reports/experiment/readout.json").read_text())["treated_users"] == user_counts["treatment"]
    )


def test_a_readout_is_recomputed_only_when_its_inputs_change(finished_trial, caplog):
    home, result = finished_trial
    workspace = Workspace.open(home)
    with caplog.at_level(logging.INFO, "ltv_tasks"):
        assert write_readout(workspace) == result.readout
    assert "Nothing is new" in caplog.text
    experiment = workspace.settings.experiment.model_copy(update={"share": 0.2})
    settings = workspace.settings.model_copy(update={"experiment": experiment})
    assert write_readout(Workspace(home, settings)).ratio_mismatch


def test_there_is_no_readout_without_an_experiment_or_its_logs(tmp_path):
    assert "No experiment" in str(CliRunner().invoke(app, ["readout", "--home", str(tmp_path)]).exception)
    (tmp_path / "ltv.toml").write_text('[experiment]\nname = "soon"')
    assert write_readout(Workspace.open(tmp_path)) is None


def test_a_trial_overwrites_nothing(tmp_path):
    (tmp_path / "ltv.toml").write_text("# mine")
    with pytest.raises(InvalidInputError, match="in use"):
        run_trial(tmp_path, World())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["# mine"]
