"""The flow that training and the bandit's refresh share: reuse or publish a version, gate it, and write its report."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.files import write_text
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check, ValidationResult
from ltv_tasks.validation.suite import run_suite

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArtifactGate:
    """The functions that compute the checks of a published version, and that render its report as HTML."""

    measure_checks: Callable[[Artifact], Iterable[Check]]
    render_report: Callable[[Artifact, ValidationResult], str]


@dataclass(frozen=True)
class UnpublishedVersion:
    """A computed version.

    Attributes:
        write_files: Writes its files into the directory that it is called with.
        data_through: The end of the data that it was computed from.
        settings: The settings for its manifest.
        summary: The statistics for its manifest.
        gate: Its checks and its report.
    """

    write_files: Callable[[Path], object]
    data_through: datetime
    settings: dict[str, Any]
    summary: dict[str, Any]
    gate: ArtifactGate


def publish_and_gate(
    registry: ArtifactRegistry,
    input_fingerprint: str,
    compute_version: Callable[[Path], UnpublishedVersion | None],
    is_promoted: Callable[[str], bool],
    reuse_gate: ArtifactGate | None = None,
) -> str | None:
    """Make sure that a gated version exists for `input_fingerprint`, reusing the newest one if it has these inputs.

    Args:
        registry: The registry to publish in.
        input_fingerprint: Identifies the data and the settings.
        compute_version: Computes a version, given a scratch directory. It returns None if there is no data.
        is_promoted: Whether the reused version of this name needs no promotion.
        reuse_gate: A gate that needs only the version's files, and runs again on a reused version. Without it, a
            version is reused only if its validation result and its report exist.

    Returns:
        The version that awaits promotion, or None if there is none.

    Raises:
        CheckFailedError: If the version fails its gate. The registry's history records the block.
    """
    artifact = registry.find_by_inputs(input_fingerprint)
    if artifact and (reuse_gate or _has_completed_gate(registry, artifact)):
        if is_promoted(artifact.version):
            return None
        if reuse_gate:
            _run_gate(registry, artifact, reuse_gate)
    else:
        with registry.workspace.create_scratch_directory() as scratch_directory:
            unpublished = compute_version(scratch_directory)
            if unpublished is None:
                return None
            artifact = registry.publish_version(
                unpublished.write_files,
                data_through=unpublished.data_through,
                inputs=input_fingerprint,
                settings=unpublished.settings,
                summary=unpublished.summary,
            )
        _get_report_path(registry, artifact).unlink(missing_ok=True)  # that of a deleted version of the same name
        _run_gate(registry, artifact, unpublished.gate)
    result = registry.read_gate_result(artifact.version)
    if not result or not result.passed:
        registry.promote_version(artifact.version)  # records the block, and raises CheckFailedError
    return artifact.version


def _has_completed_gate(registry: ArtifactRegistry, artifact: Artifact) -> bool:
    """The report is written last, so a version without one is from an interrupted run."""
    return _get_report_path(registry, artifact).exists() and registry.read_gate_result(artifact.version) is not None


def _run_gate(registry: ArtifactRegistry, artifact: Artifact, gate: ArtifactGate) -> None:
    result = run_suite(registry.workspace, registry.gate_suite, artifact.version, lambda: gate.measure_checks(artifact))
    report_path = _get_report_path(registry, artifact)
    if not report_path.exists():
        write_text(report_path, gate.render_report(artifact, result))
    log.info("The report on %s %s is %s", registry.kind, artifact.version, report_path)


def _get_report_path(registry: ArtifactRegistry, artifact: Artifact) -> Path:
    return registry.workspace.reports_directory / registry.kind / f"{artifact.version}.html"
