"""From a training dataset to the files of a value artifact."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.features.recent_events import HistoryWindow
from ltv_ranker.value.causal import Baseline, build_baseline_inputs
from ltv_tasks.infrastructure.errors import InsufficientDataError
from ltv_tasks.infrastructure.progress import show_spinner
from ltv_tasks.value.causal.confounders import AdjustedPages, AdjustmentModel, fit_adjustment
from ltv_tasks.value.causal.immediate import fit_immediate
from ltv_tasks.value.data.dataset import VALIDATION_SPLIT_START, TrainingDataset
from ltv_tasks.value.data.feature_fitting import add_level_feature, fit_feature_pipeline
from ltv_tasks.value.data.logged_auctions import read_logged_candidates
from ltv_tasks.value.data.replay_buffer import SHARD_STEPS, Shard, StepBatch, open_shard, write_shard
from ltv_tasks.value.data.trajectories import Trajectories
from ltv_tasks.value.data.user_state_export import export_user_states
from ltv_tasks.value.models.onnx_export import export_onnx
from ltv_tasks.value.models.q_model import QModel
from ltv_tasks.value.training.causal_fitting import fit_causal_model
from ltv_tasks.value.training.fitting import fit_networks
from ltv_tasks.value.training.history import TrainingHistory
from ltv_tasks.value.training.workers import TrainingJob, fit_in_workers

VALIDATION_STEPS = 60_000
FEATURE_SAMPLE_STEPS = 1_000_000
EFFECT_SAMPLE_STEPS = 3_000_000  # the item effects are fitted in memory, on at most this many impressions
EFFECT_SAMPLE_CANDIDATES = 1_000_000
TOO_FEW_USERS = "The log has too few users for both a training split and a validation split. Land more data."


@dataclass(frozen=True)
class TrainingResult:
    """What the evaluation needs of a training, beside the artifact's files.

    Attributes:
        histories: The history of each network, by stored key.
        is_warm_start: Whether training started from the champion's weights.
        adjustment: The items' offsets in eCVRs and bids.
        slot_weights: The weight of each slot relative to the top one.
    """

    histories: dict[str, TrainingHistory]
    is_warm_start: bool
    adjustment: AdjustmentModel
    slot_weights: np.ndarray


def train_model(
    dataset: TrainingDataset,
    items: pa.Table,
    champion_directory: Path | None,
    scratch_directory: Path,
    output_directory: Path,
) -> TrainingResult:
    """Train a model, and write its weights, its graph, its item effects, its feature pipeline and the users' states.

    Args:
        dataset: The steps and the settings.
        items: The items table, with embeddings.
        champion_directory: The artifact to warm-start from, if any.
        scratch_directory: Holds the replay buffer.
        output_directory: An existing directory for the files of the artifact.

    Raises:
        InsufficientDataError: If the training or the validation split has no usable steps.
        ChildProcessError: If a worker fails.
    """
    settings = dataset.settings
    is_causal = settings.value.method == "causal"
    with show_spinner("Filling the replay buffer"):
        sample = _fit_adjusted_sample(dataset, items)
        features = sample.model.regression.features
        if is_causal:
            features = add_level_feature(features, sample.level)
        encode_steps = partial(_encode_pages, features, sample.model) if is_causal else partial(_encode_steps, features)
        training_shards, validation_shard = _write_shards(dataset, encode_steps, scratch_directory)
    delay_count = dataset.reward_rule.delay_count
    model = QModel(features, settings, delay_count)
    is_warm_start = champion_directory is not None and model.try_warm_start(champion_directory)
    if settings.value.workers == 1:
        histories = fit_networks(model, training_shards, validation_shard, is_cold_start=not is_warm_start)
    else:
        job = TrainingJob(
            settings=settings,
            delay_count=delay_count,
            training_shards=training_shards,
            validation_shard=validation_shard,
            is_cold_start=not is_warm_start,
        )
        with show_spinner(f"Training in {settings.value.workers} processes"):
            histories = fit_in_workers(model, job, scratch_directory / "job")
    model.save_weights(output_directory)
    slot_weights = np.ones(1)
    if is_causal:
        with show_spinner("Fitting the items' effects"):
            write_shard(scratch_directory / "effects", _build_baseline_shard(features, sample))
            causal_model, slot_weights = fit_causal_model(model, sample, scratch_directory / "effects")
            causal_model.save(output_directory)
    elif sample.impressions.slot_index.any():
        ones = np.ones(len(sample.level))
        slot_weights = fit_immediate(sample, Baseline(ones, ones, sample.level)).slot_weights
    with show_spinner("Exporting the network"):
        example_step = StepBatch(open_shard(validation_shard), rows=np.zeros(1, np.int32))
        export_onnx(model, features.build_inputs(example_step.read_inputs()), output_directory)
    features.save(output_directory)
    export_user_states(dataset, output_directory, features.encoding.window.event_count)
    return TrainingResult(histories, is_warm_start, sample.model, slot_weights)


def _fit_adjusted_sample(dataset: TrainingDataset, items: pa.Table) -> AdjustedPages:
    """Fit the feature pipeline and the offsets to users who are not held out. Return their pages."""
    settings = dataset.settings
    impressions = dataset.sample_users(EFFECT_SAMPLE_STEPS, (settings.value.held_out, 1))
    if not len(impressions):
        raise InsufficientDataError(TOO_FEW_USERS)
    window = HistoryWindow(
        event_count=settings.value.history_events, day_count=settings.horizon_days, lag_days=settings.history_lag_days
    )
    rows = np.arange(len(impressions))
    if len(rows) > FEATURE_SAMPLE_STEPS:
        rows = np.sort(np.random.default_rng(0).choice(rows, FEATURE_SAMPLE_STEPS, replace=False))
    features = fit_feature_pipeline(impressions.table.take(rows), impressions.users, items, window, dataset.rate_column)
    all_pages = np.ones(len(impressions.page_starts), bool)
    candidates = read_logged_candidates(dataset, impressions, all_pages, EFFECT_SAMPLE_CANDIDATES)
    return fit_adjustment(features, impressions, candidates)


def _write_shards(
    dataset: TrainingDataset, encode_steps: Callable[[Trajectories], Shard], scratch_directory: Path
) -> tuple[list[Path], Path]:
    """Return the directories of the training shards and of the validation shard."""
    worker_count = dataset.settings.value.workers
    shard_count = worker_count * math.ceil(dataset.step_count / SHARD_STEPS / worker_count)
    training_shards: list[Path] = []
    for steps in dataset.iterate_shards(shard_count, scratch_directory / "partitions"):
        if len(steps):
            training_shards.append(scratch_directory / f"shard-{len(training_shards)}")
            write_shard(training_shards[-1], encode_steps(steps))
    validation_steps = dataset.sample_users(VALIDATION_STEPS, (VALIDATION_SPLIT_START, 1))
    if not training_shards or not len(validation_steps):
        raise InsufficientDataError(TOO_FEW_USERS)
    write_shard(scratch_directory / "validation", encode_steps(validation_steps))
    return training_shards, scratch_directory / "validation"


def _encode_steps(features: FeaturePipeline, steps: Trajectories) -> Shard:
    return steps.encode(features) | steps.build_outcome_columns()


def _encode_pages(features: FeaturePipeline, adjustment: AdjustmentModel, impressions: Trajectories) -> Shard:
    return _build_baseline_shard(features, AdjustedPages.build(impressions, adjustment))


def _build_baseline_shard(features: FeaturePipeline, pages: AdjustedPages) -> Shard:
    return build_baseline_inputs(features, pages.encoded, pages.level) | pages.impressions.pages.build_outcome_columns()
