"""The app, with its response headers and its error pages."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.orchestration.pages import action_routes, routes
from ltv_tasks.orchestration.pages.errors import PageError
from ltv_tasks.orchestration.urls import get_root_path
from ltv_tasks.reports.page import render_template
from ltv_tasks.reports.viewer import Viewer

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'self'"
)
ERROR_TITLES = {
    HTTPStatus.NOT_FOUND: "Not found",
    HTTPStatus.FORBIDDEN: "No permission",
    HTTPStatus.SERVICE_UNAVAILABLE: "The workspace cannot be read",
}

app = FastAPI(default_response_class=HTMLResponse, openapi_url=None)
app.include_router(routes.router)
app.include_router(action_routes.router)


@app.middleware("http")
async def add_security_headers(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Forbid scripts, resources from other hosts and caching in the response that `call_next` gives to `request`."""
    response = await call_next(request)
    response.headers.update({"Content-Security-Policy": CONTENT_SECURITY_POLICY, "Cache-Control": "no-store"})
    return response


@app.exception_handler(HTTPException)
def handle_http_error(request: Request, error: HTTPException) -> Response:
    """Redirect to Airflow's login if `error` is from a missing or invalid token, and else return an error page."""
    if error.status_code not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return _render_error_page(error.status_code, "There is no such page.")
    root_path = get_root_path()
    next_url = request.url.replace(scheme="", netloc="") if request.method == "GET" else f"{root_path}/ltv/"
    return RedirectResponse(f"{root_path}/api/v2/auth/login?{urlencode({'next': next_url})}", HTTPStatus.SEE_OTHER)


@app.exception_handler(RequestValidationError)
def handle_invalid_request(_: Request, error: RequestValidationError) -> Response:
    """Return an error page that names the invalid parameters in `error`."""
    lines = (f"{detail['loc'][-1]}: {detail['msg']}" for detail in error.errors())
    return _render_error_page(HTTPStatus.BAD_REQUEST, "\n".join(lines))


@app.exception_handler(PageError)
def handle_page_error(_: Request, error: PageError) -> Response:
    """Return an error page with the status and the message of `error`."""
    return _render_error_page(error.status_code, str(error))


@app.exception_handler(OSError)
@app.exception_handler(InvalidInputError)
def handle_workspace_error(_: Request, error: Exception) -> Response:
    """Return an error page with the message of `error`, such as that of an invalid ltv.toml."""
    return _render_error_page(HTTPStatus.SERVICE_UNAVAILABLE, str(error))


@app.exception_handler(ValidationError)
def handle_damaged_document(_: Request, error: ValidationError) -> Response:
    """Return an error page that names the type of a damaged document. The text of `error` could quote its rows."""
    message = f"A stored {error.title} is damaged: {error.errors()[0]['msg']}. Restore the workspace from a backup."
    return _render_error_page(HTTPStatus.SERVICE_UNAVAILABLE, message)


def _render_error_page(status_code: int, message: str) -> Response:
    heading = ERROR_TITLES.get(HTTPStatus(status_code), "The request was refused")
    page = render_template("message.html", viewer=Viewer(get_root_path()), heading=heading, message=message)
    return HTMLResponse(page, status_code)
