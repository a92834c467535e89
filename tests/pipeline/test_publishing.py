from datetime import UTC, datetime

import pytest

from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.publishing import ArtifactGate, UnpublishedVersion, publish_and_gate
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check


@pytest.fixture
def registry(tmp_path):
    return ArtifactRegistry(Workspace.open(tmp_path), "value")


def publish_version(registry, input_fingerprint="a", error_count=0, has_reuse_gate=False):
    check = Check(name="no_errors", description="errors", observed=error_count, high=0, advice="Fix them.")
    gate = ArtifactGate(lambda artifact: [check], lambda artifact, result: f"passed: {result.passed}")
    version = UnpublishedVersion(
        lambda directory: (directory / "weights").write_text("1"), datetime(2025, 1, 1, tzinfo=UTC), {}, {}, gate
    )
    return publish_and_gate(
        registry,
        input_fingerprint,
        compute_version=lambda scratch_directory: version,
        is_promoted=lambda name: name == registry.read_state().champion,
        reuse_gate=gate if has_reuse_gate else None,
    )


@pytest.mark.parametrize("has_reuse_gate", [False, True])
def test_a_version_is_reused_until_the_inputs_change(registry, has_reuse_gate):
    for _ in range(2):
        assert publish_version(registry, has_reuse_gate=has_reuse_gate) == "v000001"
    registry.promote_version("v000001")
    assert publish_version(registry, has_reuse_gate=has_reuse_gate) is None
    assert publish_version(registry, "b", has_reuse_gate=has_reuse_gate) == "v000002"


@pytest.mark.parametrize(("has_reuse_gate", "expected_version"), [(False, "v000002"), (True, "v000001")])
def test_a_run_interrupted_before_its_report_is_completed(registry, has_reuse_gate, expected_version):
    report_directory = registry.workspace.reports_directory / "value"
    publish_version(registry)
    (report_directory / "v000001.html").unlink()
    assert publish_version(registry, has_reuse_gate=has_reuse_gate) == expected_version
    assert (report_directory / f"{expected_version}.html").read_text() == "passed: True"


def test_a_failed_gate_raises_on_every_run_and_is_recorded_once(registry):
    for _ in range(2):
        with pytest.raises(CheckFailedError, match="no_errors"):
            publish_version(registry, error_count=1)
    assert [(event.action, event.version) for event in registry.read_state().history] == [("blocked", "v000001")]
