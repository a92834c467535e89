"""Placeholder artifacts, for tests of the registry and of the code that uses it."""

from datetime import UTC, datetime

from ltv_ranker.files import write_text
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check
from ltv_tasks.validation.suite import run_suite


def publish_empty_artifact(
    workspace, kind="value", *, passes=True, promote=True, through=datetime(2025, 1, 1, tzinfo=UTC)
):
    """Publish and gate a version of `kind` with data until `through`, optionally `promote` it, and return its name."""
    registry = ArtifactRegistry(workspace, kind)
    version = registry.publish_version(
        lambda directory: (directory / "weights").write_text("1"),
        data_through=through,
        inputs="",
        settings={},
        summary={},
    ).version
    check = Check(name="finite", description="bad values", observed=0 if passes else 3, high=0, advice="Train again.")
    run_suite(workspace, registry.gate_suite, version, lambda: [check])
    write_text(workspace.reports_directory / kind / f"{version}.html", "A report")
    if promote:
        registry.promote_version(version)
    return version
