"""The report on one bandit version: its gate, where impressions went, its clusters and its cold items."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ltv_ranker.artifacts.manifest import Manifest
from ltv_tasks.bandit.methods import LearnedPosteriors
from ltv_tasks.bandit.policy import Bandit
from ltv_tasks.registry.validation_results import ValidationResult
from ltv_tasks.reports.charts import draw_chart
from ltv_tasks.reports.page import render_template

QUANTILE_COUNT = 10
MAX_LISTED_CLUSTERS = 50
MIN_LISTED_COLD_ITEMS = 10
MAX_LISTED_COLD_ITEMS = 500
# Each listed cold item is compared with every item, so a large catalog lists fewer.
MAX_ITEM_COMPARISONS = 30_000_000


def render_bandit_report(
    manifest: Manifest, gate_result: ValidationResult, bandit: Bandit, posteriors: pa.Table, counts: pa.Table
) -> str:
    """Return the HTML report on a bandit version.

    Args:
        manifest: The version's manifest.
        gate_result: The result of its gate.
        bandit: The bandit that computed it.
        posteriors: The bandit's posteriors, with one row for each item of its catalog.
        counts: The impressions and successes that the bandit was updated with.
    """
    item_count = len(posteriors)
    item_rows = bandit.catalog.find_rows(counts["item_id"])
    impressions = np.bincount(item_rows, counts["impressions"].to_numpy(), item_count)
    successes = np.bincount(item_rows, counts["successes"].to_numpy(), item_count)
    cold_item_ids = posteriors.filter(~pc.field("hot")).sort_by([("prior_mean", "descending")])["item_id"]
    listed_count = max(MIN_LISTED_COLD_ITEMS, min(MAX_LISTED_COLD_ITEMS, MAX_ITEM_COMPARISONS // item_count))
    return render_template(
        "bandit.html",
        manifest=manifest,
        summary=manifest.summary,
        gate_result=gate_result,
        charts=_draw_quantile_charts(impressions, successes, manifest.summary["success"]),
        feature_effects=_compute_feature_effects(bandit),
        clusters=_summarize_clusters(bandit, posteriors, impressions, successes),
        cold_item_count=len(cold_item_ids),
        cold_items=explain_items(bandit, posteriors, cold_item_ids[:listed_count].to_pylist()),
    )


def explain_items(bandit: Bandit, posteriors: pa.Table, item_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return the row of `posteriors` for each of `item_ids`, with its `title` and its posterior `mean`.

    The key `neighbours` lists the same for the item's neighbours in `bandit`, each with its `share` of the prior.
    """
    pairs = bandit.neighbours(item_ids).to_pylist()
    all_ids = pa.array(list({*item_ids, *(pair["neighbour_id"] for pair in pairs)}), pa.string())
    table = posteriors.take(bandit.catalog.find_rows(all_ids)).append_column("title", _get_titles(bandit, all_ids))
    rows = {row["item_id"]: row | {"mean": row["alpha"] / (row["alpha"] + row["beta"])} for row in table.to_pylist()}
    explanations = {item_id: rows[item_id] | {"neighbours": []} for item_id in item_ids}
    for pair in pairs:
        explanations[pair["item_id"]]["neighbours"].append(rows[pair["neighbour_id"]] | {"share": pair["share"]})
    return list(explanations.values())


def _get_titles(bandit: Bandit, item_ids: pa.Array) -> pa.Array | pa.ChunkedArray:
    items = bandit.catalog.items
    if "title" not in items.column_names:
        return pa.nulls(len(item_ids), pa.string())
    return items["title"].take(pc.index_in(item_ids, items["item_id"].combine_chunks()))


def _draw_quantile_charts(impressions: np.ndarray, successes: np.ndarray, success_name: str) -> dict[str, str]:
    """Return charts over equal groups of items, most impressions first, as data URIs by their alternative text."""
    groups = np.array_split(np.argsort(-impressions, kind="stable"), min(QUANTILE_COUNT, len(impressions)))
    group_labels = [f"{number / len(groups):.0%}" for number in range(1, len(groups) + 1)]
    group_impressions = np.array([impressions[group].sum() for group in groups])
    group_successes = np.array([successes[group].sum() for group in groups])
    success_rates = group_successes / np.where(group_impressions > 0, group_impressions, np.nan)
    series = {
        "Share of impressions": group_impressions / impressions.sum(),
        f"{success_name.capitalize()} rate": success_rates,
    }
    charts = {}
    for label, values in series.items():
        with draw_chart("Item quantile, most shown first", f"{label} (%)") as chart:
            chart.axes.bar(group_labels, 100 * np.nan_to_num(values), color="#0b5cad")
            chart.axes.set_axisbelow(True)
        charts[f"{label} by item quantile"] = chart.data_uri
    return charts


def _compute_feature_effects(bandit: Bandit) -> list[tuple[str, float]]:
    """Return the standard deviation of the logit that the learned prior attributes to each feature, largest first."""
    posteriors = bandit.fit_posteriors()
    if not isinstance(posteriors, LearnedPosteriors):
        return []
    design = bandit.catalog.design
    prior = posteriors.prior
    # The first block is the intercept.
    names = [name for name, _ in design.blocks[1:]] + [name for name, _ in design.groups]
    variances = {"each item alone": prior.logit_variance}
    for name, variance in zip(names, [*prior.block_variances[1:], *prior.group_variances], strict=True):
        variances[name] = variances.get(name, 0) + variance
    effects = [(name, variance**0.5) for name, variance in variances.items()]
    return sorted(effects, key=lambda effect: -effect[1])


def _summarize_clusters(
    bandit: Bandit, posteriors: pa.Table, impressions: np.ndarray, successes: np.ndarray
) -> list[dict[str, Any]]:
    """Return the totals of the largest clusters, each with the `item_id` and `title` of its most shown item."""
    labels = posteriors["cluster"].to_numpy()
    is_hot = posteriors["hot"].to_numpy()
    prior_means = posteriors["prior_mean"].to_numpy()
    sizes = np.bincount(labels)
    listed_count = min(MAX_LISTED_CLUSTERS, int(np.count_nonzero(sizes)))
    clusters = []
    for label in np.argsort(-sizes, kind="stable")[:listed_count]:
        rows = np.flatnonzero(labels == label)
        clusters.append(
            {
                "label": int(label),
                "item_count": len(rows),
                "hot_item_count": int(is_hot[rows].sum()),
                "impressions": impressions[rows].sum(),
                "successes": successes[rows].sum(),
                "prior_mean": prior_means[rows].mean(),
                "item_id": bandit.catalog.ids[rows[impressions[rows].argmax()]].as_py(),
            }
        )
    titles = _get_titles(bandit, pa.array([cluster["item_id"] for cluster in clusters])).to_pylist()
    return [cluster | {"title": title} for cluster, title in zip(clusters, titles, strict=True)]
