"""ltv init and ltv decide."""

import re
import tomllib

import pandas as pd
from support.logs import create_small_day, get_day_states, land_file, load_days
from typer.testing import CliRunner

from ltv_tasks.cli import app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.settings import Settings


def run_ltv(home, *arguments):
    result = CliRunner().invoke(app, [*arguments, "--home", str(home)], catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_init_writes_the_defaults_as_comments_and_keeps_an_existing_file(tmp_path):
    run_ltv(tmp_path, "init")
    assert Workspace.open(tmp_path).settings == Settings()
    uncommented = re.sub(r"^# (\w+ = )", r"\1", (tmp_path / "ltv.toml").read_text(), flags=re.M)
    settings = Settings.model_validate(tomllib.loads(uncommented))
    assert settings.checks == Settings().checks
    assert settings.tables.impressions.columns
    (tmp_path / "ltv.toml").write_text("horizon_days = 4")
    run_ltv(tmp_path, "init")
    assert Workspace.open(tmp_path).settings.horizon_days == 4


def test_decide_marks_a_missing_day_as_lost(tmp_path):
    land_file(tmp_path, "impressions/a", pd.concat([create_small_day(0), create_small_day(2)]))
    run_ltv(tmp_path, "decide", "lost", "2025-03-04", "--why", "The disk failed.", "--who", "on call")
    assert get_day_states(load_days(tmp_path)) == ["complete", "lost", "complete"]
