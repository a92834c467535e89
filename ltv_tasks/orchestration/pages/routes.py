"""The pages that show the workspace."""

from datetime import date
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, Depends, Response

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.server.decision_search import AuctionNotFoundError, find_logged_auction
from ltv_tasks.infrastructure.airflow.client import DagRun
from ltv_tasks.orchestration.credentials import open_workspace
from ltv_tasks.orchestration.pages.errors import PageError
from ltv_tasks.orchestration.pages.permissions import DAG_IDS, ViewerDep, require_readable
from ltv_tasks.orchestration.pages.rest_api import RestApiDep
from ltv_tasks.orchestration.run_outcomes import find_loaded_days
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import read_validation_result
from ltv_tasks.reports import checks, stored_reports
from ltv_tasks.reports.actions import DAG_ID_BY_KIND
from ltv_tasks.reports.auction import render_auction_page
from ltv_tasks.reports.lineage import render_lineage_page
from ltv_tasks.reports.problems import find_paused_dags
from ltv_tasks.reports.run_page import render_run_page
from ltv_tasks.reports.status import render_day_page, render_status_page
from ltv_tasks.reports.workspace_status import get_status

# A path parameter that becomes part of a file's path, and so must not leave its directory.
PathSegment = Annotated[str, fastapi.Path(pattern=r"^\w[\w.-]*$")]

router = APIRouter()


async def list_paused_dag_ids(api: RestApiDep) -> set[str]:
    """Return the bundled DAGs that are paused."""
    response = await api.request("GET", "dags", params={"tags": "ltv", "paused": True})
    return {dag["dag_id"] for dag in response["dags"]}


async def fetch_run(viewer: ViewerDep, api: RestApiDep, dag_id: str, run_id: str) -> DagRun:
    """Return the run `run_id` of `dag_id`. Raise PageError if there is none, or if `viewer` may not read it."""
    if dag_id not in DAG_IDS:
        raise PageError(HTTPStatus.NOT_FOUND, f"{dag_id} is not part of the LTV pipeline, so it has no checks.")
    require_readable(viewer, dag_id)
    return DagRun.model_validate(await api.request("GET", "dags", dag_id, "dagRuns", run_id))


PausedDagIds = Annotated[set[str], Depends(list_paused_dag_ids)]


@router.get("/")
def get_status_page(viewer: ViewerDep, paused_dag_ids: PausedDagIds) -> str:
    """Return the page of the problems, the champions and the days."""
    workspace = open_workspace()
    status = get_status(workspace)
    status.problems += find_paused_dags(status, paused_dag_ids)
    return render_status_page(viewer, workspace, status)


@router.get("/days/{day}")
def get_day_page(viewer: ViewerDep, day: date) -> str:
    """Return the page of the partitions and the validation results of `day`."""
    workspace = open_workspace()
    return render_day_page(viewer, get_status(workspace), day, checks.find_results_for_days(workspace, day, day))


@router.get("/runs/{dag_id}/{run_id}")
def get_run_page(viewer: ViewerDep, run: Annotated[DagRun, Depends(fetch_run)], paused_dag_ids: PausedDagIds) -> str:
    """Return the page of the outcome and the validation results of `run`."""
    workspace = open_workspace()
    day_range = find_loaded_days(workspace, run)
    return render_run_page(viewer, workspace, run, day_range, is_paused=run.dag_id in paused_dag_ids)


@router.get("/checks")
def get_checks_page(viewer: ViewerDep) -> str:
    """Return the page of all stored validation results."""
    return checks.render_checks_page(viewer, checks.read_stored_results(open_workspace()))


@router.get("/checks/{suite}/{subject}")
def get_result_page(viewer: ViewerDep, suite: PathSegment, subject: PathSegment) -> str:
    """Return the page of the validation result of `suite` for `subject`."""
    result = read_validation_result(open_workspace(), suite, subject)
    if not result:
        message = f"There is no validation result of {suite} for {subject}. Those of old versions are removed."
        raise PageError(HTTPStatus.NOT_FOUND, message)
    return checks.render_result_page(viewer, result)


@router.get("/lineage")
def get_lineage_page(viewer: ViewerDep) -> str:
    """Return the page of the dbt models' lineage."""
    manifest_path = open_workspace().reports_directory / "dbt" / "manifest.json"
    return render_lineage_page(viewer, _read_report(manifest_path, "dbt has not run yet."))


@router.get("/auctions")
def get_auction_page(viewer: ViewerDep, response: Response, request_id: str = "") -> str:
    """Return the page that explains the logged auction `request_id`, or only its search form if that is empty."""
    if not viewer.can_read_samples:
        message = "An auction has one user's data, so this page requires the permission to trigger ltv_decide."
        raise PageError(HTTPStatus.FORBIDDEN, message)
    try:
        auction = find_logged_auction(open_workspace(), request_id) if request_id else None
    except AuctionNotFoundError as error:
        response.status_code = HTTPStatus.NOT_FOUND
        return render_auction_page(viewer, request_id, None, str(error))
    return render_auction_page(viewer, request_id, auction)


@router.get("/experiment")
def get_experiment_page(viewer: ViewerDep) -> str:
    """Return the experiment's readout, under a notice if it is not current."""
    from ltv_tasks.pipeline.readout import is_readout_current

    require_readable(viewer, "ltv_experiment")
    workspace = open_workspace()
    path = workspace.reports_directory / "experiment" / "readout.html"
    report = _read_report(path, "There is no readout yet. Set experiment.name in ltv.toml to start an experiment.")
    notice = None if is_readout_current(workspace) else stored_reports.describe_outdated_readout(workspace, path)
    return stored_reports.frame_report(viewer, report, notice)


@router.get("/reports/{kind}/{version}")
def get_report_page(viewer: ViewerDep, kind: ArtifactKind, version: PathSegment) -> str:
    """Return the report on `version` of the artifact `kind`, under a notice of what became of that version."""
    require_readable(viewer, DAG_ID_BY_KIND[kind])
    workspace = open_workspace()
    path = workspace.reports_directory / kind / f"{version}.html"
    report = _read_report(path, f"There is no report on {kind} {version}.")
    notice = stored_reports.describe_version(ArtifactRegistry(workspace, kind), version)
    return stored_reports.frame_report(viewer, report, notice)


def _read_report(path: Path, not_found_message: str) -> str:
    if not path.exists():
        raise PageError(HTTPStatus.NOT_FOUND, not_found_message)
    return path.read_text(encoding="utf-8")
