"""Train a value model on the built steps, calibrate its weights, and run its gate.

The modules that load torch, SciPy or Matplotlib are imported late, so that a run with nothing to train is fast.
"""

import logging
import shutil
from collections.abc import Iterable
from datetime import UTC, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.value_format import REVIEW_FILE, RankingWeights
from ltv_ranker.auction.billing import select_rate_column
from ltv_ranker.files import compute_fingerprint
from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.infrastructure.progress import show_spinner
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.publishing import ArtifactGate, UnpublishedVersion, publish_and_gate
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check, ValidationResult
from ltv_tasks.transform.snapshot import Snapshot

if TYPE_CHECKING:
    from ltv_tasks.evaluation.review import ModelReview

log = logging.getLogger(__name__)

# The settings that a model depends on, in the form of pydantic's `include`.
MODEL_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(
        ("timezone", "horizon_days", "attribution_days", "history_lag_days", "reward", "billing", "value", "text"), True
    ),
    "ranking": {"limit", "revenue_budget", "bid_value_budget", "value_share", "reserve", "own_ads_set_prices"},
}
TARGET_SETTINGS = ("horizon_days", "attribution_days", "reward")  # those that define the quantity that Q predicts


def train_value_model(workspace: Workspace) -> str | None:
    """Publish and gate a model of `workspace`. Return the version that awaits promotion, or None if nothing is new.

    Raises:
        InsufficientDataError: If there is no build with the current settings, or too little data.
        InvalidInputError: If the logs cannot support value.groups or ranking.limit.
        CheckFailedError: If the model fails its gate.
    """
    registry = ArtifactRegistry(workspace, "value")
    model_settings = workspace.settings.model_dump(mode="json", include=MODEL_SETTINGS)
    with workspace.get_lock("train"), Snapshot.pin_current(workspace) as snapshot:
        if not snapshot:
            raise InsufficientDataError("Nothing is built yet. Land some days and run `ltv build`.")
        if not snapshot.is_built_with(workspace.settings):
            raise InsufficientDataError(
                "The tuples were built with another horizon, window or time zone. Run `ltv build` before training."
            )
        gate = ArtifactGate(partial(_measure_checks, workspace, snapshot), _render_report)
        version = publish_and_gate(
            registry,
            input_fingerprint=compute_fingerprint(snapshot.manifest.training_input_fingerprint, model_settings),
            compute_version=partial(_train_version, registry, snapshot, model_settings, gate),
            is_promoted=lambda version: version == registry.read_state().champion,
            reuse_gate=gate,
        )
    if version is None:
        log.info("Nothing new to train on: the champion %s has the same inputs.", registry.read_state().champion)
    return version


def _train_version(
    registry: ArtifactRegistry,
    snapshot: Snapshot,
    model_settings: dict[str, Any],
    gate: ArtifactGate,
    scratch_directory: Path,
) -> UnpublishedVersion:
    from ltv_tasks.embeddings.item_embeddings import add_embeddings
    from ltv_tasks.value.data.dataset import TrainingDataset

    workspace = registry.workspace
    settings = workspace.settings
    output_directory = scratch_directory / "artifact"
    output_directory.mkdir()
    with workspace.connect_database() as database:
        dataset = TrainingDataset(database, snapshot, settings)
        dataset.require_sufficient_data()
        uses_ectr = select_rate_column(settings.billing, dataset.column_names) == "ectr"
        for message in dataset.column_screening.describe_leaks():
            log.warning("%s", message)
        items = dataset.read_table("items", "item_id")
        items = add_embeddings(items, settings.text, workspace.embedding_cache_directory)

        from ltv_tasks.evaluation.lift import REGRESSION_ESTIMATE
        from ltv_tasks.evaluation.review import review_model
        from ltv_tasks.value.training.trainer import train_model

        champion = _open_comparable_champion(registry)
        start_directory = champion.directory if champion and settings.value.warm_start else None
        training = train_model(dataset, items, start_directory, scratch_directory, output_directory)
        with show_spinner("Calibrating α and β, and evaluating"):
            review = review_model(dataset, output_directory, champion, training)
    (output_directory / REVIEW_FILE).write_text(review.model_dump_json(), encoding="utf-8")
    summary = {
        "first_day": dataset.days[0],
        "last_day": dataset.days[-1],
        "steps": dataset.step_count,
        "started_from": champion.version if champion and training.is_warm_start else None,
    }
    if review.calibration:
        weights = RankingWeights(
            alpha=review.calibration.alpha,
            beta=review.calibration.beta,
            billing=settings.billing,
            uses_ectr=uses_ectr,
            own_ads_set_prices=settings.ranking.own_ads_set_prices,
            uses_advantage=review.uses_advantage,
        )
        weights.save(output_directory)
        summary |= review.calibration.model_dump() | {"finding": review.finding}
    if estimate := review.evaluation.find_estimate(REGRESSION_ESTIMATE):
        summary |= {"lift": estimate.lift, "lift_low": estimate.low, "lift_high": estimate.high}
    if dataset.heavy_users:
        log.warning(
            "Very heavy users left out: %s. The gate's check heavy_users_are_a_minority names them.",
            len(dataset.heavy_users),
        )
    log.info(
        "Trained on %s steps of %s to %s. %s",
        f"{dataset.step_count:,}",
        dataset.days[0],
        dataset.days[-1],
        review.finding,
    )
    return UnpublishedVersion(
        write_files=partial(shutil.copytree, output_directory, dirs_exist_ok=True),
        data_through=dataset.calendar.get_day_start(dataset.days[-1] + timedelta(1)).replace(tzinfo=UTC),
        settings=model_settings,
        summary=summary,
        gate=gate,
    )


def _open_comparable_champion(registry: ArtifactRegistry) -> Artifact | None:
    """Open the champion, unless it predicts another quantity, and so is neither a warm start nor a baseline."""
    champion = registry.open_champion_if_intact()
    settings = registry.workspace.settings
    # A manifest of format 1 has no reward.
    champion_settings = {"reward": "conversion", **champion.manifest.settings} if champion else {}
    if all(champion_settings.get(name) == getattr(settings, name) for name in TARGET_SETTINGS):
        return champion
    return None


def _measure_checks(workspace: Workspace, snapshot: Snapshot, artifact: Artifact) -> Iterable[Check]:
    from ltv_tasks.validation.value_gate import check_heavy_users, check_value_model
    from ltv_tasks.value.data.dataset import TrainingDataset

    yield from check_value_model(_read_review(artifact), workspace.settings)
    # The review must hold no user id, since an erasure does not rewrite it. So the users are looked up again.
    with workspace.connect_database() as database:
        dataset = TrainingDataset(database, snapshot, workspace.settings)
        yield check_heavy_users(dataset.heavy_users, dataset.step_count)


def _render_report(artifact: Artifact, result: ValidationResult) -> str:
    from ltv_tasks.reports.value import render_value_report

    return render_value_report(artifact.manifest, _read_review(artifact), result)


def _read_review(artifact: Artifact) -> ModelReview:
    from ltv_tasks.evaluation.review import ModelReview

    return ModelReview.model_validate_json((artifact.directory / REVIEW_FILE).read_bytes())
