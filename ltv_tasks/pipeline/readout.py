"""The readout task: compares the groups of the running experiment over the built steps."""

import logging
from pathlib import Path

from ltv_ranker.files import compute_fingerprint, write_text
from ltv_tasks.experiment.analysis import compute_readout
from ltv_tasks.experiment.exposures import Exposures
from ltv_tasks.experiment.readout import Readout
from ltv_tasks.experiment.recommendation import METRIC_BY_REWARD
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.reports.experiment import render_experiment_page
from ltv_tasks.transform.snapshot import Snapshot

logger = logging.getLogger(__name__)


def write_readout(workspace: Workspace) -> Readout | None:
    """Write reports/experiment/readout.html and readout.json in `workspace`, unless their inputs are unchanged.

    Returns:
        The readout, or None if experiment.name is not set or no impression of the experiment is built.
    """
    experiment = workspace.settings.experiment
    if experiment.name is None:
        return None
    html_path = workspace.reports_directory / "experiment" / "readout.html"
    readout = None
    with workspace.get_lock("readout"), Snapshot.pin_current(workspace) as snapshot:
        if snapshot and snapshot.list_step_files():
            readout = _update_readout(workspace, snapshot, experiment.name, html_path)
    if readout:
        logger.info("The report is %s\n%s", html_path, readout)
    else:
        logger.info(
            'Experiment %s has nothing to read yet: no built impression%s has an experiment_group of "treatment" or '
            '"control".',
            experiment.name,
            f" from {experiment.start} on" if experiment.start else "",
        )
    return readout


def is_readout_current(workspace: Workspace) -> bool:
    """Return whether the stored readout of `workspace` is that of its current settings and its current build."""
    readout = Readout.model_validate_json((workspace.reports_directory / "experiment" / "readout.json").read_bytes())
    with Snapshot.pin_current(workspace) as snapshot:
        return snapshot is not None and readout.input_fingerprint == _compute_input_fingerprint(workspace, snapshot)


def _compute_input_fingerprint(workspace: Workspace, snapshot: Snapshot) -> str:
    settings = workspace.settings
    return compute_fingerprint(
        snapshot.get_mart_fingerprint("tuples"),
        snapshot.get_table_fingerprint("items"),
        dict(settings.experiment),
        settings.billing,
        settings.reward,
        settings.ranking.revenue_budget,
    )


def _update_readout(workspace: Workspace, snapshot: Snapshot, name: str, html_path: Path) -> Readout | None:
    experiment = workspace.settings.experiment
    billing = workspace.settings.billing
    json_path = html_path.with_suffix(".json")
    input_fingerprint = _compute_input_fingerprint(workspace, snapshot)
    if html_path.exists() and json_path.exists():
        stored_readout = Readout.model_validate_json(json_path.read_bytes())
        if stored_readout.input_fingerprint == input_fingerprint:
            logger.info("Nothing is new since the last readout.")
            return stored_readout
    steps = sql.scan_parquet(snapshot.list_step_files())
    items_file = snapshot.get_table_file("items")
    items = sql.scan_parquet([items_file]) if items_file else None
    anonymous_files = snapshot.list_files("anonymous_impressions")
    anonymous_impressions = sql.scan_parquet(anonymous_files) if anonymous_files else None
    max_revenue_loss = experiment.max_revenue_loss
    if max_revenue_loss is None:
        max_revenue_loss = workspace.settings.ranking.revenue_budget
    with workspace.connect_database() as database:
        exposures = Exposures(database, steps, items, experiment.start, billing, anonymous_impressions)
        if exposures.is_empty:
            return None
        gain_metric = METRIC_BY_REWARD[workspace.settings.reward]
        readout = compute_readout(exposures, name, experiment.share, gain_metric, max_revenue_loss)
    readout.input_fingerprint = input_fingerprint
    write_text(html_path, render_experiment_page(readout))
    write_text(json_path, readout.model_dump_json(indent=1))
    return readout
