"""What the logged-in user may read and do, according to Airflow's permissions on the DAGs."""

import hmac
from http import HTTPStatus
from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.base_auth_manager import ResourceMethod
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.models import DagModel
from fastapi import Depends, Form

from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY
from ltv_tasks.orchestration.pages.errors import PageError
from ltv_tasks.orchestration.urls import get_root_path
from ltv_tasks.reports.viewer import Viewer

DAG_IDS = frozenset(path.stem for path in DAGS_DIRECTORY.glob("*.py"))


def get_viewer(user: GetUserDep) -> Viewer:
    """Return the permissions of `user`.

    Raises:
        PageError: If `user` may not read the runs of ltv_ingest, which every page requires.
    """
    viewer = Viewer(
        root_path=get_root_path(),
        readable_dag_ids=_filter_dag_ids(user, "GET"),
        triggerable_dag_ids=_filter_dag_ids(user, "POST"),
        csrf_token=hmac.digest(conf.get("api", "secret_key").encode(), f"ltv {user.get_id()}".encode(), "sha256").hex(),
    )
    require_readable(viewer, "ltv_ingest")
    return viewer


ViewerDep = Annotated[Viewer, Depends(get_viewer)]


def require_readable(viewer: Viewer, dag_id: str) -> None:
    """Raise PageError unless `viewer` may read the runs of `dag_id`."""
    if dag_id not in viewer.readable_dag_ids:
        raise PageError(HTTPStatus.FORBIDDEN, f"This page requires the permission to read the runs of {dag_id}.")


def require_triggerable(viewer: ViewerDep, dag_id: str) -> None:
    """Raise PageError unless `viewer` may trigger `dag_id`."""
    if dag_id not in viewer.triggerable_dag_ids:
        raise PageError(HTTPStatus.FORBIDDEN, f"This action requires the permission to trigger {dag_id}.")


def verify_csrf_token(viewer: ViewerDep, csrf_token: Annotated[str, Form()] = "") -> None:
    """Raise PageError unless the posted `csrf_token` is that of `viewer`, so that no other site can submit a form."""
    if not hmac.compare_digest(csrf_token.encode(), viewer.csrf_token.encode()):
        raise PageError(HTTPStatus.FORBIDDEN, "The form was not made for your login. Reload it, and submit it again.")


def _filter_dag_ids(user: BaseUser, method: ResourceMethod) -> frozenset[str]:
    """Return the bundled DAGs on whose runs `user` may use the HTTP `method`."""
    return frozenset(
        dag_id
        for dag_id in DAG_IDS
        if get_auth_manager().is_authorized_dag(
            method=method,
            user=user,
            access_entity=DagAccessEntity.RUN,
            details=DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id)),
        )
    )
