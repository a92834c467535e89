"""Calls to Airflow's REST API as the logged-in user, so that its permissions, validation and audit log apply."""

from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import quote

import httpx
from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import Depends

from ltv_tasks.orchestration.pages.errors import PageError
from ltv_tasks.orchestration.urls import get_root_path

TOKEN_LIFETIME_SECONDS = 60


@dataclass(frozen=True)
class RestApi:
    """The API of the server that runs this code, called in process on behalf of `user`."""

    user: GetUserDep

    async def request(self, method: str, *segments: str, **options: Any) -> Any:
        """Send `method` to the path `segments` under /api/v2 with httpx's `options`, and return the JSON body.

        Raises:
            PageError: With Airflow's status and message, if the response is an error.
        """
        from airflow.api_fastapi.main import app  # its import loads this module

        token = get_auth_manager().generate_api_jwt(self.user, expiration_time_in_seconds=TOKEN_LIFETIME_SECONDS)
        base_url = f"http://localhost{get_root_path()}/api/v2/"
        # Airflow records a request with a Referer as made in the UI.
        headers = {"Authorization": f"Bearer {token}", "Referer": base_url}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url=base_url, headers=headers) as client:
            response = await client.request(method, "/".join(quote(part, safe="") for part in segments), **options)
        if not response.is_success:
            raise PageError(response.status_code, f"Airflow answered: {response.json()['detail']}")
        return response.json()


RestApiDep = Annotated[RestApi, Depends()]
