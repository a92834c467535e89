"""The Prometheus metrics. No label holds a client's text, so the number of series is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import override

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ltv_ranker.server.decision import AuctionDecision
from ltv_ranker.server.service import RankingService

ROUTE_PATHS = ("/rank", "/recall", "/health", "/metrics")
COMPONENTS = ("settings", "value", "bidders", "bandit", "decisions")
LATENCY_BUCKETS_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1)


class ServerMetrics(Collector):
    """The metrics of `service`, in a Prometheus `registry` of their own."""

    def __init__(self, service: RankingService) -> None:
        self._service = service
        self.registry = CollectorRegistry()
        self.request_counter = Counter("ltv_requests", "Requests answered.", ["path", "status"], registry=self.registry)
        self.latency_histogram = Histogram(
            "ltv_request_seconds", "Time to answer.", ["path"], registry=self.registry, buckets=LATENCY_BUCKETS_SECONDS
        )
        self._auction_counter = Counter(
            "ltv_auctions", "Auctions, by how they were run.", ["kind"], registry=self.registry
        )
        for kind in ("value", "plain", "fallback"):
            self._auction_counter.labels(kind)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_auction(self, decision: AuctionDecision) -> None:
        """Count `decision` as a value, plain or fallback auction."""
        self._auction_counter.labels("fallback" if decision.is_fallback else decision.reply.auction).inc()

    @override
    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are read from the service at each scrape."""
        health = self._service.get_health()
        problem_gauge = GaugeMetricFamily(
            "ltv_problem", "1 while /health reports a problem with this part.", labels=["part"]
        )
        for component in COMPONENTS:
            problem_gauge.add_metric([component], component in health.problems)
        version_gauge = GaugeMetricFamily("ltv_version", "1 for each artifact in use.", labels=["kind", "version"])
        for kind, version in health.versions.items():
            if version:
                version_gauge.add_metric([kind, version], 1)
        yield problem_gauge
        yield version_gauge
        if decision_log := self._service.decision_log:
            yield GaugeMetricFamily(
                "ltv_impressions_waiting", "Impressions not written yet.", decision_log.buffered_count
            )
            yield CounterMetricFamily("ltv_impressions_written", "Impressions written.", decision_log.written_count)
            yield CounterMetricFamily(
                "ltv_impressions_dropped", "Impressions lost to a full buffer.", decision_log.dropped_count
            )


@dataclass(frozen=True)
class TimingMiddleware:
    """Counts and times every request to `app` in `metrics`, including those that access control rejects."""

    app: ASGIApp
    metrics: ServerMetrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request on, and record its status and its duration."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time = perf_counter()
        status = 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, send_and_record_status)
        finally:
            path = scope["path"] if scope["path"] in ROUTE_PATHS else "other"
            self.metrics.request_counter.labels(path, status).inc()
            self.metrics.latency_histogram.labels(path).observe(perf_counter() - start_time)
