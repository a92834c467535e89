"""Mirroring the registry into MLflow: one run for each version, tagged with the version's latest registry event."""

import logging
import os
from collections.abc import Iterator
from typing import Any, get_args

from ltv_ranker.artifacts.manifest import ArtifactKind, Manifest
from ltv_ranker.files import compute_fingerprint
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import ValidationResult

log = logging.getLogger(__name__)

PAGE_SIZE = 1000


def sync_mlflow(workspace: Workspace) -> None:
    """Mirror both registries of `workspace` into the MLflow server at mlflow.uri, if that is set. It is idempotent.

    An error only logs a warning, since the registry determines what is served, and the next call sends what is missing.
    """
    settings = workspace.settings.mlflow
    if not settings.uri:
        return
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the default waits minutes for a server that is down
    try:
        from mlflow import MlflowClient

        with workspace.get_lock("tracking"):
            client = MlflowClient(settings.uri.get_secret_value())
            experiment = client.get_experiment_by_name(settings.experiment)
            experiment_id = experiment.experiment_id if experiment else client.create_experiment(settings.experiment)
            for kind in get_args(ArtifactKind):
                _sync_registry(ArtifactRegistry(workspace, kind), client, experiment_id)
    except ModuleNotFoundError:
        log.warning("mlflow.uri is set, but MLflow is not installed. Install the package with its extra `mlflow`.")
    except Exception as error:  # its message is not logged, since it may contain the URI and its password
        log.warning("MLflow was not updated (%s). Check mlflow.uri. The next run retries.", type(error).__name__)


def _sync_registry(registry: ArtifactRegistry, client: Any, experiment_id: str) -> None:
    source_id = compute_fingerprint(registry.workspace.home, registry.kind)
    registry_state = registry.read_state()
    run_filter = f"tags.`ltv.source` = '{source_id}' and attributes.status = 'FINISHED'"
    runs_by_version = {run.data.tags["ltv.version"]: run for run in _search_runs(client, experiment_id, run_filter)}
    for version in registry.list_versions():
        if version not in runs_by_version and (gate_result := registry.read_gate_result(version)):
            manifest = registry.open_version(version).manifest
            runs_by_version[version] = _log_version(manifest, gate_result, client, experiment_id, source_id)

    last_actions = {event.version: event.action for event in registry_state.history}
    for version, run in runs_by_version.items():
        tags = {
            "ltv.champion": str(version == registry_state.champion).lower(),
            "ltv.last_event": last_actions.get(version),
        }
        for name, value in tags.items():
            if value and run.data.tags.get(name) != value:
                client.set_tag(run.info.run_id, name, value)


def _search_runs(client: Any, experiment_id: str, run_filter: str) -> Iterator[Any]:
    """Yield the runs that match `run_filter`, from all pages of the result."""
    page = client.search_runs([experiment_id], run_filter, max_results=PAGE_SIZE)
    yield from page
    while page.token:
        page = client.search_runs([experiment_id], run_filter, max_results=PAGE_SIZE, page_token=page.token)
        yield from page


def _log_version(
    manifest: Manifest, gate_result: ValidationResult, client: Any, experiment_id: str, source_id: str
) -> Any:
    """Create and return a run with the version's settings and metrics.

    The artifact's files are not uploaded: they hold users' histories, which an erasure could not remove from MLflow.
    """
    from mlflow.entities import Metric, Param

    metrics = {name: value for name, value in manifest.summary.items() if isinstance(value, int | float)}
    metrics |= {f"gate.{check.name}": check.observed for check in gate_result.checks if check.observed is not None}
    params = {name: value for name, value in manifest.summary.items() if name not in metrics}
    params |= _flatten_settings(manifest.settings)
    tags = {
        "ltv.source": source_id,
        "ltv.kind": manifest.kind,
        "ltv.version": manifest.version,
        "ltv.gate_passed": str(gate_result.passed).lower(),
    }
    created_ms = int(manifest.created.timestamp() * 1000)
    run = client.create_run(experiment_id, created_ms, tags, f"{manifest.kind} {manifest.version}")
    client.log_batch(
        run.info.run_id,
        [Metric(name, float(value), timestamp=created_ms, step=0) for name, value in metrics.items()],
        [Param(name, str(value)) for name, value in params.items()],
    )
    client.set_terminated(run.info.run_id)
    return run


def _flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with each section replaced by its entries, under the keys `section.key`."""
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flattened |= {f"{name}.{key}": entry for key, entry in value.items()}
        else:
            flattened[name] = value
    return flattened
