from support.pages import ADMINISTRATOR, extract_text

from ltv_tasks.cli.terminal_output import print_status
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.validation_results import get_result_path, read_validation_result
from ltv_tasks.reports.checks import render_result_page
from ltv_tasks.reports.status import render_day_page, render_status_page
from ltv_tasks.reports.viewer import Viewer
from ltv_tasks.reports.workspace_status import get_status


def test_the_page_shows_the_champions_the_hold_and_the_history(workspace):
    status = get_status(workspace)
    text = extract_text(render_status_page(ADMINISTRATOR, workspace, status))
    assert "Value model: v000001" in text
    assert "Item posteriors: v000002" in text
    assert "Roll back to v000001" in text
    assert "held value v000001" in text
    rollback = status.artifacts["value"].history[-1]
    assert f"value v000001 rolled back {rollback.author} {rollback.reason}" in text


def test_the_page_shows_the_row_counts_of_each_table(workspace):
    status = get_status(workspace)
    text = extract_text(render_status_page(ADMINISTRATOR, workspace, status))
    impression_count = sum(partition.row_count for partition in status.days["impressions"].values())
    assert f"impressions {impression_count:,} 40" in text
    assert f"users {status.tables['users'].row_count:,} 0" in text


def test_a_day_has_the_most_severe_state_of_its_tables(workspace):
    status = get_status(workspace)
    first_day = min(status.days["conversions"])
    status.days["conversions"][first_day].state = "blocked"
    page = render_status_page(ADMINISTRATOR, workspace, status)
    assert f'<a class="state blocked" href="/ltv/days/{first_day}"' in page
    assert page.count('<a class="state ') == 9


def test_a_damaged_champion_is_a_problem(workspace):
    (workspace.artifacts_directory / "bandit" / "v000002" / "sampling.json").write_text("{}")
    assert "damaged bandit v000002" in extract_text(render_status_page(ADMINISTRATOR, workspace, get_status(workspace)))


def test_a_version_that_awaits_approval_links_to_its_report_and_its_form(workspace):
    (workspace.artifacts_directory / "value" / "awaiting").write_text("v000003")
    page = render_status_page(ADMINISTRATOR, workspace, get_status(workspace))
    assert "awaiting approval value v000003" in extract_text(page)
    assert 'href="/ltv/reports/value/v000003"' in page
    assert 'href="/ltv/approve/ltv_train"' in page


def test_an_empty_workspace_offers_to_load_days(tmp_path):
    workspace = Workspace.open(tmp_path)
    text = extract_text(render_status_page(ADMINISTRATOR, workspace, get_status(workspace)))
    assert "Lineage Auctions No day is loaded yet." in text
    assert "Value model: none yet" in text
    assert "Load or backfill days" in text


def test_a_decision_can_be_undone_from_the_status_and_from_its_day(workspace):
    status = get_status(workspace)
    day = min(status.days["impressions"])
    status.days["impressions"][day].decision = "accept"
    undo_url = f"/ltv/trigger/ltv_decide?table=impressions&amp;decision=undo&amp;day={day}"
    assert undo_url in render_status_page(ADMINISTRATOR, workspace, status)
    assert undo_url in render_day_page(ADMINISTRATOR, status, day, [])


def test_left_out_heavy_users_are_named_only_where_sample_rows_are(workspace, capsys):
    result = read_validation_result(workspace, "value_gate", "v000001")
    sample = [{"user_id": "crawler-7", "step_count": 9000}]
    result.checks[0] = result.checks[0].model_copy(update={"name": "heavy_users_are_a_minority", "sample": sample})
    get_result_path(workspace, "value_gate", "v000001").write_text(result.model_dump_json())
    status = get_status(workspace)
    print_status(status)
    assert "very heavy users: 'crawler-7'" in capsys.readouterr().out
    assert "crawler-7 9000" in extract_text(render_result_page(ADMINISTRATOR, result))
    assert "crawler-7" not in render_result_page(Viewer(), result) + render_status_page(Viewer(), workspace, status)


def test_the_page_shows_the_finding_of_the_champion(workspace):
    status = get_status(workspace)
    status.artifacts["value"].summary["finding"] = "The logs cannot show a gain."
    assert "The logs cannot show a gain." in extract_text(render_status_page(ADMINISTRATOR, workspace, status))
