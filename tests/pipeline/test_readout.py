import duckdb
import pytest
from support.logs import write_settings
from support.released import extract_format_1
from typer.testing import CliRunner

from ltv_tasks.cli import app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.readout import is_readout_current, write_readout
from ltv_tasks.transform.snapshot import Snapshot


def assign_groups(workspace):
    """Give the built steps of `workspace` an experiment_group, by the parity of the user id's last digit."""
    group = "case when right(user_id, 1)::int % 2 = 0 then 'treatment' else 'control' end"
    with Snapshot.pin_current(workspace) as snapshot:
        for path in map(str, snapshot.list_step_files()):
            steps = duckdb.read_parquet(path)
            columns = ", ".join(f'"{name}"' for name in steps.columns if name != "experiment_group")
            duckdb.from_arrow(steps.project(f"{columns}, {group} as experiment_group").to_arrow_table()).to_parquet(
                path
            )


def test_a_readout_is_current_until_the_experiment_changes(tmp_path):
    home = extract_format_1(tmp_path) / "workspace"
    write_settings(home, '[experiment]\nname = "spring"')
    assign_groups(Workspace.open(home))
    assert write_readout(Workspace.open(home))
    assert is_readout_current(Workspace.open(home))
    for settings in ('[experiment]\nname = "summer"', '[experiment]\nname = "spring"\nshare = 0.1', ""):
        write_settings(home, settings)
        assert not is_readout_current(Workspace.open(home))


def test_the_accepted_loss_is_the_revenue_budget_unless_it_is_set(tmp_path):
    home = extract_format_1(tmp_path) / "workspace"
    assign_groups(Workspace.open(home))
    for line, expected_loss in [("", 0.03), ("max_revenue_loss = 0", 0)]:
        write_settings(home, f'[ranking]\nrevenue_budget = 0.03\n[experiment]\nname = "spring"\n{line}')
        assert write_readout(Workspace.open(home)).max_revenue_loss == expected_loss


def test_the_plan_command_reads_the_built_days(tmp_path):
    home = extract_format_1(tmp_path) / "workspace"
    arguments = ["experiment", "plan", "--home", str(home), "--effect", "0.2"]
    assert "To detect +20.0% in conversions with 80% power" in CliRunner().invoke(app, arguments).output
    assert "metric is 'profit'" in str(CliRunner().invoke(app, [*arguments, "--metric", "profit"]).exception)


@pytest.mark.parametrize(("effect", "message"), [("5", "give 0.05"), ("0", "not 0"), ("0.05", "Run `ltv build`")])
def test_a_plan_needs_a_relative_effect_and_built_days(tmp_path, effect, message):
    result = CliRunner().invoke(app, ["experiment", "plan", "--home", str(tmp_path), "--effect", effect])
    assert message in str(result.exception)
