"""Compute the bandit's posteriors from the built counts, and run their gate."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.bandit_format import CLUSTERS_FILE, POSTERIORS_FILE, VALID_TO_COLUMN
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import compute_fingerprint
from ltv_ranker.recall.posteriors import Posteriors
from ltv_tasks.bandit.design import DesignMatrix
from ltv_tasks.bandit.features import UNSTRUCTURED_COLUMNS, select_current_items
from ltv_tasks.bandit.policy import Bandit
from ltv_tasks.bandit.prior import fit_prior
from ltv_tasks.bandit.replay_log import summarize_gain
from ltv_tasks.bandit.slot_weights import convert_to_top_slot, fit_slot_weights
from ltv_tasks.embeddings.model_files import get_model_identity
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.progress import show_spinner
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.publishing import ArtifactGate, UnpublishedVersion, publish_and_gate
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import Check, ValidationResult
from ltv_tasks.reports.bandit import explain_items, render_bandit_report
from ltv_tasks.transform.counts import ItemCounts, read_item_counts
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.validation.bandit_gate import check_evidence, check_posteriors

log = logging.getLogger(__name__)

CLUSTER_SETTINGS = ("clustering", "min_cluster_size", "dbscan_radius")
ITEM_BATCH_ROWS = 16_384
NO_COUNTS_MESSAGE = "There are no counts of clicks or conversions for the bandit to learn from."


def refresh_posteriors(workspace: Workspace) -> str | None:
    """Publish and gate posteriors of `workspace`. Return the version that awaits promotion, or None if nothing is new.

    Raises:
        CheckFailedError: If the posteriors fail their gate.
    """
    registry = ArtifactRegistry(workspace, "bandit")
    settings = workspace.settings
    bandit_settings = {"bandit": settings.bandit.model_dump(), "text": settings.text.model_dump()}
    with workspace.get_lock("refresh"), Snapshot.pin_current(workspace) as snapshot:
        if snapshot is None:
            log.info(NO_COUNTS_MESSAGE)
            return None
        sources = (
            snapshot.get_mart_fingerprint("item_counts"),
            snapshot.get_table_fingerprint("items"),
            get_model_identity(settings.text),
        )
        conversion_cutoffs = list(snapshot.manifest.conversions_seen_until.items())
        with show_spinner("Computing posteriors"):
            version = publish_and_gate(
                registry,
                input_fingerprint=compute_fingerprint(sources, conversion_cutoffs, bandit_settings),
                compute_version=lambda _: _compute_version(workspace, snapshot, bandit_settings),
                is_promoted=lambda version: registry.read_state().has_event("promoted", version),
            )
    if version is None:
        log.info("The bandit has no new counts.")
    return version


def explain_item(workspace: Workspace, item_id: str) -> dict[str, Any]:
    """Return the posterior of `item_id` and the neighbours behind its prior, as a refresh would compute them now.

    Raises:
        InvalidInputError: If `workspace` has no counts, or no such item.
    """
    with Snapshot.pin_current(workspace) as snapshot:
        if snapshot is None or (counts := _read_counts(workspace, snapshot)) is None:
            raise InvalidInputError(f"{NO_COUNTS_MESSAGE} Run `ltv run` first.")
        bandit, _ = _build_bandit(workspace, snapshot, counts)
    if pc.index(bandit.catalog.ids, item_id).as_py() < 0:
        raise InvalidInputError(f"The item {item_id!r} is neither in the items table nor in the counts.")
    return explain_items(bandit, bandit.posteriors(), [item_id])[0]


def _compute_version(
    workspace: Workspace, snapshot: Snapshot, bandit_settings: dict[str, Any]
) -> UnpublishedVersion | None:
    counts = _read_counts(workspace, snapshot)
    if counts is None:
        log.info(NO_COUNTS_MESSAGE)
        return None
    bandit, signatures = _build_bandit(workspace, snapshot, counts)
    posterior_table = bandit.posteriors()
    posteriors = bandit.fit_posteriors()
    catalog_prior = fit_prior(DesignMatrix.create_intercept_only(len(posterior_table)), *posteriors.counts)
    alpha, beta = catalog_prior.compute_posterior(np.zeros(1), np.zeros(1))
    log.info("Computed the posteriors of %s items.", f"{len(posterior_table):,}")

    def write_files(directory: Path) -> None:
        table = posterior_table
        if (validity_ends := bandit.catalog.validity_ends) is not None:
            table = table.append_column(VALID_TO_COLUMN, pa.array(validity_ends))
        Posteriors.save(directory, table, posteriors.create_sampler(), counts.success, (alpha[0], beta[0]))
        clusters = bandit.catalog.get_cluster_table().join(signatures, "item_id").sort_by("item_id")
        pq.write_table(clusters, directory / CLUSTERS_FILE)

    def measure_checks(artifact: Artifact) -> Iterable[Check]:
        stored_posteriors = pq.ParquetFile(artifact.directory / POSTERIORS_FILE).read()
        yield from check_posteriors(stored_posteriors, bandit.catalog.ids, counts.table)
        if champion := ArtifactRegistry(workspace, "bandit").open_champion_if_intact():
            yield from check_evidence(artifact.manifest.summary, champion.manifest.summary, bandit.settings)

    def render_report(artifact: Artifact, result: ValidationResult) -> str:
        return render_bandit_report(artifact.manifest, result, bandit, posterior_table, counts.table)

    summary = {
        "method": bandit.settings.method,
        "success": counts.success,
        "items": len(posterior_table),
        "hot_items": int(posteriors.find_hot_items().sum()),
        "clusters": pc.count_distinct(posterior_table["cluster"]).as_py(),
        "impressions": round(pc.sum(counts.table["impressions"]).as_py()),
        "successes": round(pc.sum(counts.table["successes"]).as_py()),
        "days": counts.day_count,
        "trials": round(counts.trial_count),
        **summarize_gain(workspace, snapshot, bandit, counts.success),
    }
    gate = ArtifactGate(measure_checks, render_report)
    return UnpublishedVersion(write_files, counts.data_through, bandit_settings, summary, gate)


def _read_counts(workspace: Workspace, snapshot: Snapshot) -> ItemCounts | None:
    """Return the counts by item and period, in trials of the top slot, or None if `snapshot` has none."""
    counts = read_item_counts(workspace, snapshot, workspace.settings.bandit.counted_day_count)
    if counts is None:
        return None
    return replace(counts, table=convert_to_top_slot(counts.table, fit_slot_weights(counts.table)))


def _build_bandit(workspace: Workspace, snapshot: Snapshot, counts: ItemCounts) -> tuple[Bandit, pa.Table]:
    """Return the bandit updated with `counts`, and a signature of each item's structured features."""
    items = _read_items(snapshot.get_table_file("items"), counts)
    signatures = _compute_signatures(workspace, items)
    bandit = Bandit(
        items,
        settings=workspace.settings.bandit,
        text=workspace.settings.text,
        cache=workspace.embedding_cache_directory,
        clusters=_read_champion_clusters(workspace, signatures),
    )
    table = counts.table
    bandit.update(table["item_id"], table["impressions"], table["successes"], at=table["period"])
    return bandit, signatures


def _read_items(path: Path | None, counts: ItemCounts) -> pa.Table:
    """Read the items table at `path`, and add a row without features for each item that is only in `counts`."""
    counted_items = pa.table({"item_id": pc.unique(counts.table["item_id"])})
    if path is None:
        return counted_items
    file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    # Reading the file in one call takes twice the memory.
    items = pa.Table.from_batches(file.iter_batches(ITEM_BATCH_ROWS), file.schema_arrow)
    unlisted_items = counted_items.filter(~pc.field("item_id").isin(items["item_id"].combine_chunks()))
    return select_current_items(pa.concat_tables([items, unlisted_items], promote_options="permissive"))


def _compute_signatures(workspace: Workspace, items: pa.Table) -> pa.Table:
    structured_columns = sorted(set(items.column_names) - UNSTRUCTURED_COLUMNS)
    hash_arguments = ", ".join(["0", *map(sql.quote_identifier, structured_columns)])
    with workspace.connect_database() as database:
        database.register("items", items.select(["item_id", *structured_columns]))
        return database.sql(f"select item_id, hash({hash_arguments}) as signature from items").to_arrow_table()


def _read_champion_clusters(workspace: Workspace, signatures: pa.Table) -> pa.Table | None:
    """Read the champion's clusters of the items whose `signatures` are unchanged, unless CLUSTER_SETTINGS changed."""
    champion = ArtifactRegistry(workspace, "bandit").open_champion_if_intact()
    if champion is None:
        return None
    champion_settings = champion.manifest.settings["bandit"]
    current_settings = workspace.settings.bandit.model_dump()
    if any(champion_settings[name] != current_settings[name] for name in CLUSTER_SETTINGS):
        return None
    clusters = pq.ParquetFile(champion.directory / CLUSTERS_FILE).read()
    return clusters.join(signatures, ["item_id", "signature"], join_type="left semi")
