"""An operator's actions on the workspace at `home`, as importable functions that `run_until_killed` can run."""

from contextlib import nullcontext
from datetime import UTC, datetime
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

from ltv_ranker.artifacts.value_format import USER_STATES_FILE
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.decide import record_decision
from ltv_tasks.pipeline.erase import erase_users
from ltv_tasks.pipeline.ingest import ingest_days, reconcile_partitions
from ltv_tasks.pipeline.publishing import ArtifactGate, UnpublishedVersion, publish_and_gate
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check


def open_registry(home):
    return ArtifactRegistry(Workspace.open(home), "value")


def load_range(home, first_day=None, last_day=None):
    workspace = Workspace.open(home)
    ingest_days(workspace, first_day, last_day)
    reconcile_partitions(workspace)


def decide_day(home, day, decision):
    record_decision(Workspace.open(home), "impressions", day, decision, "ann", "A test.")


def erase_user(home, user_id, uses_dbt):
    """Without `uses_dbt` the erasure ends before the build, so `home` must have no snapshot."""
    with nullcontext() if uses_dbt else patch("ltv_tasks.pipeline.erase.build_marts"):
        return erase_users(Workspace.open(home), user_id)


def promote_placeholder(home, name, user_ids):
    """Publish, gate and promote a version whose input fingerprint is `name`, and that stores `user_ids`."""
    registry = open_registry(home)
    check = Check(name="finite", description="bad values", observed=0, high=0, advice="Train again.")
    gate = ArtifactGate(lambda artifact: [check], lambda artifact, result: "A report")

    def write_files(directory):
        pq.write_table(pa.table({"user_id": user_ids}), directory / USER_STATES_FILE)

    unpublished = UnpublishedVersion(write_files, datetime(2025, 1, 1, tzinfo=UTC), {}, {}, gate)
    registry.promote_version(publish_and_gate(registry, name, lambda _: unpublished, lambda _: False, gate))


def roll_back_champion(home, request_id):
    open_registry(home).roll_back(None, "ann", "A test.", request_id)


def release_hold(home, request_id):
    open_registry(home).release_hold("ann", "A test.", request_id)
