"""The forms that trigger a DAG or answer an approval, and the buttons that retry, dismiss and unpause.

Airflow's own forms cannot be linked to with values filled in, and its backfill form uses the browser's time zone.
"""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.infrastructure.airflow.client import INGEST_DAG_ID
from ltv_tasks.infrastructure.airflow.run_days import get_requested_days
from ltv_tasks.orchestration.credentials import open_workspace
from ltv_tasks.orchestration.pages.errors import PageError
from ltv_tasks.orchestration.pages.permissions import ViewerDep, require_triggerable, verify_csrf_token
from ltv_tasks.orchestration.pages.rest_api import RestApiDep
from ltv_tasks.registry.failed_runs import remove_failed_run
from ltv_tasks.reports.forms import list_form_fields, parse_form, render_approval_page, render_trigger_page
from ltv_tasks.reports.run_page import find_failed_run
from ltv_tasks.reports.viewer import Viewer

FormText = Annotated[str, Form()]


router = APIRouter(dependencies=[Depends(require_triggerable)])
CSRF_CHECK = [Depends(verify_csrf_token)]


@router.get("/trigger/{dag_id}")
async def get_trigger_page(request: Request, viewer: ViewerDep, api: RestApiDep, dag_id: str) -> str:
    """Return the trigger form of `dag_id`, with the values in the query of `request` filled in."""
    dag = await api.request("GET", "dags", dag_id, "details")
    run_id = f"manual__{datetime.now(UTC).isoformat()}"
    return render_trigger_page(viewer, dag, list_form_fields(dag["params"], request.query_params), run_id)


@router.post("/trigger/{dag_id}", dependencies=CSRF_CHECK)
async def trigger_dag(request: Request, viewer: ViewerDep, api: RestApiDep, dag_id: str, run_id: FormText) -> Response:
    """Create the run `run_id` of `dag_id` from the form in `request`. A form that is sent twice creates one run."""
    dag = await api.request("GET", "dags", dag_id, "details")
    form = await request.form()
    params = parse_form(dag["params"], form)
    try:
        if dag_id == INGEST_DAG_ID:
            get_requested_days(params)
        body = {"dag_run_id": run_id, "logical_date": None, "conf": params}
        await api.request("POST", "dags", dag_id, "dagRuns", json=body)
    except (InvalidInputError, PageError) as error:
        status_code = error.status_code if isinstance(error, PageError) else HTTPStatus.BAD_REQUEST
        if status_code != HTTPStatus.CONFLICT:
            page = render_trigger_page(viewer, dag, list_form_fields(dag["params"], form), run_id, str(error))
            return HTMLResponse(page, status_code)
    return _redirect(viewer, "runs", dag_id, run_id)


@router.get("/approve/{dag_id}")
async def get_approval_page(viewer: ViewerDep, api: RestApiDep, dag_id: str) -> str:
    """Return the form of the approval that a run of `dag_id` awaits."""
    query = {"response_received": False, "state": "awaiting_input"}
    approvals = (await api.request("GET", "dags", dag_id, "dagRuns", "~", "hitlDetails", params=query))["hitl_details"]
    return render_approval_page(viewer, dag_id, approvals[0] if approvals else None)


@router.post("/approve/{dag_id}", dependencies=CSRF_CHECK)
async def answer_approval(
    request: Request, viewer: ViewerDep, api: RestApiDep, dag_id: str, run_id: FormText, option: FormText
) -> Response:
    """Answer the approval in the run `run_id` of `dag_id` with `option` and the form in `request`."""
    path = ("dags", dag_id, "dagRuns", run_id, "taskInstances", "approval", "-1", "hitlDetails")
    approval = await api.request("GET", *path)
    form = await request.form()
    body: dict[str, Any] = {
        "chosen_options": [option],
        "params_input": parse_form(approval["params"], form),
        "request_created_at": form.get("created_at"),  # Airflow refuses the answer if the request was replaced
    }
    await api.request("PATCH", *path, json=body)
    return _redirect(viewer, "runs", dag_id, run_id)


@router.post("/retry/{dag_id}", dependencies=CSRF_CHECK)
async def retry_run(viewer: ViewerDep, api: RestApiDep, dag_id: str, run_id: FormText) -> Response:
    """Clear every task of the run `run_id` of `dag_id`, if it is still failed."""
    run = await api.request("GET", "dags", dag_id, "dagRuns", run_id)
    if run["state"] == "failed":
        await api.request("POST", "dags", dag_id, "dagRuns", run_id, "clear", json={"dry_run": False})
    return _redirect(viewer, "runs", dag_id, run_id)


@router.post("/dismiss/{dag_id}", dependencies=CSRF_CHECK)
def dismiss_run(viewer: ViewerDep, dag_id: str, run_id: FormText) -> Response:
    """Remove the run `run_id` of `dag_id` from the problems. In Airflow it stays failed."""
    workspace = open_workspace()
    if failed_run := find_failed_run(workspace, dag_id, run_id):
        remove_failed_run(workspace, failed_run)
    return _redirect(viewer)


@router.post("/unpause/{dag_id}", dependencies=CSRF_CHECK)
async def unpause_dag(viewer: ViewerDep, api: RestApiDep, dag_id: str) -> Response:
    """Unpause `dag_id`."""
    await api.request("PATCH", "dags", dag_id, json={"is_paused": False})
    return _redirect(viewer)


def _redirect(viewer: Viewer, *segments: str) -> Response:
    return RedirectResponse(viewer.build_url(*segments), HTTPStatus.SEE_OTHER)
