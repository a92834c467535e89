"""Adding to a stored report what has happened to its subject since it was written, when served and on disk."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.artifacts.registry_state import DamagedStateError
from ltv_ranker.files import write_text
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.approvals import get_pending_approval
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.reports.actions import Action, create_approval_action
from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.viewer import Viewer

BODY_TAG = "<body>"
LABEL_FORMAT = '<p id="label" class="notice"><b>{}</b></p>'
LABEL_PATTERN = re.compile(LABEL_FORMAT.format(".*?"))


@dataclass(frozen=True)
class Notice:
    """A banner with a `title`, a `detail` and `actions`, in the colour of its `level`."""

    level: Literal["good", "warning", "bad"]
    title: str
    detail: str = ""
    actions: list[Action] = field(default_factory=list)


def frame_report(viewer: Viewer, report: str, notice: Notice | None) -> str:
    """Return the HTML page `report` with the navigation and `notice` at the top of its body."""
    header = render_template("report_header.html", viewer=viewer, notice=notice)
    return _replace_header(report, header)


def label_stored_reports(workspace: Workspace) -> None:
    """Make each report file of `workspace` say whether its version is rejected, rolled back or blocked."""
    for kind in get_args(ArtifactKind):
        registry = ArtifactRegistry(workspace, kind)
        with registry.get_state_lock(), suppress(DamagedStateError):  # the status reports that error
            for path in (workspace.reports_directory / kind).glob("v*.html"):
                _label_report(path, describe_version(registry, path.stem))


def describe_version(registry: ArtifactRegistry, version: str) -> Notice:
    """Return whether `version` in `registry` is the champion, and if not, why not."""
    state = registry.read_state()
    champion_sentence = f"The champion is {state.champion}." if state.champion else "There is no champion."
    if version == state.champion:
        return Notice("good", "This version is the champion.", "A rollback holds it." if state.is_held else "")
    if rejection := state.find_event("rejected", version):
        detail = f"{rejection.author} gave the reason “{rejection.reason}” on {rejection.occurred_at:%Y-%m-%d}."
        return Notice("bad", "This version was rejected, and is never promoted.", f"{detail} {champion_sentence}")
    if version == get_pending_approval(registry):
        approval_action = create_approval_action(registry.kind)
        return Notice("warning", "This version awaits approval.", champion_sentence, [approval_action])
    if version in state.champion_stack:
        return Notice("warning", "This version was superseded.", champion_sentence)
    if state.has_event("promoted", version):
        return Notice("bad", "This version was rolled back.", champion_sentence)
    if kept_back := state.find_event("kept back", version):
        return Notice("warning", "This version was kept back.", kept_back.reason)
    if state.has_event("blocked", version):
        return Notice("bad", "This version was blocked by its gate.", champion_sentence)
    return Notice("warning", "This version was not promoted.", champion_sentence)


def describe_outdated_readout(workspace: Workspace, readout_path: Path) -> Notice:
    """Return why the page at `readout_path` is not the readout of the current settings and build of `workspace`."""
    name = json.loads(readout_path.with_suffix(".json").read_bytes())["name"]
    current_name = workspace.settings.experiment.name
    if current_name is None:
        return Notice("warning", f"The experiment {name} has ended.", "This is its last readout.")
    readout_action = Action(label="Read out again", dag_id="ltv_experiment")
    if current_name != name:
        detail = f"This is its last readout. The current experiment, {current_name}, has none yet."
        return Notice("warning", f"The experiment {name} was superseded.", detail, [readout_action])
    detail = "The built days or the experiment's settings have changed since it was written."
    return Notice("warning", "This readout is out of date.", detail, [readout_action])


def _label_report(path: Path, notice: Notice) -> None:
    label = LABEL_FORMAT.format(notice.title) if notice.level == "bad" else ""
    with suppress(FileNotFoundError):  # retention removed it
        report = path.read_text(encoding="utf-8")
        if (labelled_report := _replace_header(report, label)) != report:
            write_text(path, labelled_report)


def _replace_header(report: str, header: str) -> str:
    """Return the HTML page `report` with `header` at the top of its body, in place of any label."""
    return LABEL_PATTERN.sub("", report).replace(BODY_TAG, BODY_TAG + header, 1)
