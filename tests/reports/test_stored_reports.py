import json
from dataclasses import replace

import pytest
from support.pages import ADMINISTRATOR, extract_text

from ltv_ranker.settings.experiment import ExperimentSettings
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.reports.stored_reports import (
    describe_outdated_readout,
    describe_version,
    frame_report,
    label_stored_reports,
)


@pytest.mark.parametrize(
    ("kind", "version", "expected_title"),
    [
        ("value", "v000001", "This version is the champion."),
        ("value", "v000002", "This version was rolled back."),
        ("bandit", "v000001", "This version was superseded."),
    ],
)
def test_a_report_opens_with_what_became_of_its_version(workspace, kind, version, expected_title):
    report = (workspace.reports_directory / kind / f"{version}.html").read_text()
    text = extract_text(
        frame_report(ADMINISTRATOR, report, describe_version(ArtifactRegistry(workspace, kind), version))
    )
    assert f"Status Checks Experiment Lineage Auctions {expected_title}" in text
    assert text.endswith(extract_text(report.partition("<body>")[2]))


def test_a_report_file_is_labelled_while_its_version_is_rolled_back(workspace):
    path = workspace.reports_directory / "value" / "v000002.html"
    registry = ArtifactRegistry(workspace, "value")
    original_report = path.read_text()
    for _ in range(2):
        label_stored_reports(workspace)
    served_report = frame_report(ADMINISTRATOR, path.read_text(), describe_version(registry, "v000002"))
    assert [report.count("This version was rolled back.") for report in (path.read_text(), served_report)] == [1, 1]
    registry.roll_back("v000002", "ann", "It was not the cause.")
    label_stored_reports(workspace)
    assert path.read_text() == original_report


def test_a_rejection_is_shown_with_its_author_and_reason(workspace):
    registry = ArtifactRegistry(workspace, "value")
    registry.reject_version("v000002", "ann", "Too costly.")
    notice = describe_version(registry, "v000002")
    assert notice.title == "This version was rejected, and is never promoted."
    assert "ann gave the reason “Too costly.”" in notice.detail


@pytest.mark.parametrize(
    ("current_name", "expected_title"),
    [
        (None, "The experiment spring has ended."),
        ("summer", "The experiment spring was superseded."),
        ("spring", "This readout is out of date."),
    ],
)
def test_an_outdated_readout_says_why(workspace, tmp_path, current_name, expected_title):
    (tmp_path / "readout.json").write_text(json.dumps({"name": "spring"}))
    settings = workspace.settings.model_copy(update={"experiment": ExperimentSettings(name=current_name)})
    notice = describe_outdated_readout(replace(workspace, settings=settings), tmp_path / "readout.html")
    assert notice.title == expected_title
