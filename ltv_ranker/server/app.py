"""The ASGI application and its routes."""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.types import ASGIApp

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.access import TOKEN_VARIABLE, AccessMiddleware
from ltv_ranker.server.decision import run_auction
from ltv_ranker.server.messages import (
    MAX_BODY_BYTES,
    Health,
    RankReply,
    RankRequest,
    RecallReply,
    RecallRequest,
    Refused,
)
from ltv_ranker.server.metrics import ServerMetrics, TimingMiddleware
from ltv_ranker.server.service import RankingService
from ltv_ranker.workspace import RankerWorkspace

ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    413: {"description": f"The body has more than {MAX_BODY_BYTES:,} bytes."},
    422: {"description": "The request is invalid, and `detail` says why.", "model": Refused},
}
NO_POSTERIORS_RESPONSE: dict[int | str, dict[str, Any]] = {
    503: {"description": "No posteriors are in use.", "model": Refused},
}


def create_app(
    workspace: RankerWorkspace, token: str | None = None, decisions_directory: Path | None = None
) -> ASGIApp:
    """Create the application that serves the champions of `workspace`. It raises what `RankingService` does.

    Args:
        token: The bearer token that every request must send. If None, only loopback Host headers are accepted.
        decisions_directory: The directory of the decision log. If None, no decisions are logged.
    """
    service = RankingService(workspace, decisions_directory)
    metrics = ServerMetrics(service)

    @asynccontextmanager
    async def run_service(_: FastAPI) -> AsyncIterator[None]:
        with service.run_background_threads():
            yield

    app = FastAPI(
        title="ltv serve",
        description=f"If the server has a token in {TOKEN_VARIABLE}, send it as `Authorization: Bearer <token>`.",
        lifespan=run_service,
        max_body_size=MAX_BODY_BYTES,
        docs_url=None,  # both pages load their scripts from outside hosts
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        exception_handlers={InvalidInputError: _handle_invalid_input, RequestValidationError: _handle_validation_error},
    )

    # Each route has an explicit name, because the OpenAPI operation id is derived from it.
    # An auction takes about a millisecond, so it runs on the event loop. Threads would only contend for the GIL.
    @app.post("/rank", name="rank", responses=ERROR_RESPONSES)
    async def rank_candidates(request: RankRequest) -> RankReply:
        """Run one auction."""
        state = service.watcher.state
        logs_candidates = bool(service.decision_log) and random.random() < state.settings.serving.logged_auctions
        decision = run_auction(state, request, logs_candidates)
        metrics.count_auction(decision)
        if service.decision_log:
            service.decision_log.add_decision(decision, logs_candidates)
        return decision.reply

    # A draw over a large catalog is slow, so it runs in a thread.
    @app.post("/recall", name="recall", responses=ERROR_RESPONSES | NO_POSTERIORS_RESPONSE)
    def recall_items(request: RecallRequest) -> RecallReply:
        """Draw up to k items from the posteriors."""
        state = service.watcher.state
        if not state.posteriors:
            raise HTTPException(503, state.problems.get("bandit", "No posteriors are promoted yet. Run `ltv run`."))
        return RecallReply(items=state.ranker.recall(request.k, request.eligible), version=state.posteriors.version)

    @app.get("/health", name="health")
    async def get_health() -> Health:
        """Report the versions in use and any problems. The status code is 200 as long as the server can rank."""
        return service.get_health()

    @app.get("/metrics", name="prometheus", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Report the metrics in the Prometheus text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return TimingMiddleware(AccessMiddleware(app, token), metrics)


async def _handle_invalid_input(_: Request, error: InvalidInputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 422)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    """Name the invalid fields without their values, which may be huge, or not finite and thus not valid JSON."""
    messages = [f"{'.'.join(map(str, detail['loc']))[:100]}: {detail['msg']}" for detail in error.errors()[:5]]
    if isinstance(error.body, bytes):
        messages = ["The body must be JSON, with the header `Content-Type: application/json`"]
    return JSONResponse({"detail": "; ".join(messages)}, 422)
