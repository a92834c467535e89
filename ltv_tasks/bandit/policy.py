"""The bandit: callers report counts, and request the items to show. The hourly refresh runs this same class."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.bandit.catalog import Catalog
from ltv_tasks.bandit.features import select_current_items
from ltv_tasks.bandit.history import CountHistory
from ltv_tasks.bandit.inputs import convert_item_ids, group_rows_by_period, validate_counts
from ltv_tasks.bandit.methods import POSTERIORS_BY_METHOD, ThompsonPosteriors
from ltv_tasks.embeddings.item_embeddings import add_embeddings, list_embedding_columns, validate_extra_embeddings
from ltv_tasks.settings.bandit import BanditSettings, TextSettings

# `top` refits the prior once the new periods exceed either limit. Until then it adds new counts to the last fit.
REFIT_HISTORY_SHARE = 0.03
REFIT_PERIOD_COUNT = 24

MICROSECONDS_PER_SECOND = 1_000_000


class Bandit:
    """Thompson sampling over a catalog, with information shared between similar items.

    Args:
        items: A table with `item_id`. `title`, `description` and `embedding` describe an item's text, list columns
            named `embedding_*` are further embeddings, and other columns are structured features. `top` omits
            an item from its `valid_to` on.
        method: `learned`, `sharing` or `thompson`. It overrides the method in `settings`.
        seed: The seed of the draws in `top`.
        settings: The `[bandit]` settings.
        text: The `[text]` settings.
        cache: The directory in which encoded texts are cached.
        clusters: The result of an earlier `catalog.get_cluster_table()`, which avoids refitting the clusters.

    Raises:
        InvalidInputError: `method` is unknown, `items` is invalid, or the text model cannot be loaded.
    """

    def __init__(
        self,
        items: pa.Table,
        method: str | None = None,
        seed: int | None = None,
        *,
        settings: BanditSettings | None = None,
        text: TextSettings | None = None,
        cache: Path | None = None,
        clusters: pa.Table | None = None,
    ) -> None:
        if method is not None and method not in POSTERIORS_BY_METHOD:
            raise InvalidInputError(f"`method` must be one of {', '.join(POSTERIORS_BY_METHOD)}, but is {method!r}.")
        settings = settings or BanditSettings()
        self.settings = settings.model_copy(update={"method": method or settings.method})
        self._text_settings = text or TextSettings()
        self._cache_directory = cache
        self._rng = np.random.default_rng(seed)
        self.catalog = Catalog(self._prepare_items(items), self.settings, clusters)
        self._history = CountHistory(len(self.catalog))
        self._last_fit: ThompsonPosteriors | None = None
        self._periods_since_fit = 0

    def add(self, items: pa.Table) -> None:
        """Add `items`, which join the existing clusters. A known id gets the new features and keeps its counts.

        Raises:
            InvalidInputError: `items` is invalid, or its column types are incompatible with the catalog's.
        """
        items = self._prepare_items(items)
        previous = self.catalog
        is_unchanged = ~pc.field("item_id").isin(items["item_id"].combine_chunks())
        try:
            all_items = pa.concat_tables([previous.items.filter(is_unchanged), items], promote_options="permissive")
        except pa.ArrowException as error:
            raise InvalidInputError(f"The columns of `items` do not match the catalog's: {error}") from error
        self.catalog = Catalog(all_items, self.settings, previous.get_cluster_table().filter(is_unchanged))
        self._history.remap_rows(self.catalog.find_rows(previous.ids), len(self.catalog))
        self._last_fit = None

    def update(
        self, item_ids: Sequence[str], impressions: ArrayLike, clicks: ArrayLike, at: datetime | ArrayLike | None = None
    ) -> None:
        """Report counts. A second report of an item's period replaces the first, and periods may come in any order.

        Args:
            item_ids: The item of each row.
            impressions: The impressions of each row.
            clicks: The successes of each row.
            at: The period: one time for all rows, or one for each row. A time without a zone is UTC. By default the
                counts are a new period, one second after the latest.

        Raises:
            InvalidInputError: An id is unknown, or the counts or times are invalid. Nothing is then stored.
        """
        rows = self.catalog.find_rows(convert_item_ids(item_ids))
        impression_counts, click_counts = validate_counts(len(rows), impressions, clicks)
        latest_period = max(self._history.periods, default=None)
        times = _get_next_period(latest_period) if at is None else at
        for period, indices in group_rows_by_period(times, len(rows)):
            if not self._history.record_counts(
                period, rows[indices], impression_counts[indices], click_counts[indices]
            ):
                continue
            if self._last_fit is None or latest_period is None or period <= latest_period:
                self._last_fit = None
                continue
            counts = self._history.periods[period]
            self._last_fit.counts[0, counts.rows] += counts.impressions
            self._last_fit.counts[1, counts.rows] += counts.successes
            self._periods_since_fit += 1

    def top(self, k: int, at: datetime | None = None) -> list[str]:
        """Return the ids of at most `k` items to show, best first, among those that are listed now or at the time `at`.

        Raises:
            InvalidInputError: `k` is negative, or every item's `valid_to` has passed.
        """
        if k < 0:
            raise InvalidInputError(f"`k` must not be negative, but is {k}.")
        max_periods_since_fit = min(REFIT_PERIOD_COUNT, REFIT_HISTORY_SHARE * len(self._history.periods))
        if self._last_fit is None or self._periods_since_fit > max_periods_since_fit:
            self._last_fit = self.fit_posteriors()
            self._periods_since_fit = 0
        sampler = self._last_fit.create_sampler()
        time = np.datetime64("now") if at is None else np.datetime64(group_rows_by_period(at, 1)[0][0], "us")
        rows = sampler.select_listed(k, self._rng, len(self.catalog), self.catalog.validity_ends, time)
        return self.catalog.ids.take(rows).to_pylist()

    def fit_posteriors(self) -> ThompsonPosteriors:
        """Return a fit to all counts so far. It depends on the counts alone, not on how they were reported."""
        posteriors_class = POSTERIORS_BY_METHOD[self.settings.method]
        if self._last_fit is None:
            self._last_fit = posteriors_class(self.catalog, self._history)
            self._periods_since_fit = 0
        if self._periods_since_fit:
            # This fit is not stored, so that reading the posteriors does not change when `top` refits.
            return posteriors_class(self.catalog, self._history)
        return self._last_fit

    def fit_posteriors_before(self, end: datetime) -> ThompsonPosteriors:
        """Return a fit to the counts of the periods before `end`, for an evaluation on the later ones."""
        [(end_period, _)] = group_rows_by_period(end, 1)
        return POSTERIORS_BY_METHOD[self.settings.method](self.catalog, self._history.select_before(end_period))

    def posteriors(self) -> pa.Table:
        """Return a row for each item, by id: its Beta posterior, counts in use, prior mean, hot flag and cluster."""
        posteriors = self.fit_posteriors()
        sampler = posteriors.create_sampler()
        is_hot = posteriors.find_hot_items()
        return pa.table(
            {
                "item_id": self.catalog.ids,
                "alpha": sampler.alpha,
                "beta": sampler.beta,
                "impressions": sampler.impressions.copy(),
                "successes": sampler.successes.copy(),
                "prior_mean": posteriors.compute_prior_means(),
                "hot": is_hot,
                "cluster": self.catalog.compute_merged_clusters(is_hot),
            }
        )

    def neighbours(self, item_ids: Sequence[str], count: int = 5) -> pa.Table:
        """Return, for each of `item_ids`, the `count` other items with the largest weights in its prior.

        Returns:
            A table of `item_id`, `neighbour_id` and `share`, the neighbour's fraction of the item's total weight.

        Raises:
            InvalidInputError: An id is not in the catalog.
        """
        requested_rows = self.catalog.find_rows(convert_item_ids(item_ids))
        pairs = [np.zeros((3, 0))]
        for block in self.fit_posteriors().iterate_neighbour_weights(requested_rows):
            for row, weights in zip(block.rows, block.weights, strict=True):
                largest = _find_largest_nonzero(weights, count)
                shares = weights[largest] / weights.sum()
                pairs.append(np.array([np.full(len(largest), row), block.neighbour_rows[largest], shares]))
        rows, neighbour_rows, shares = np.hstack(pairs)
        columns = {
            "item_id": self.catalog.ids.take(rows.astype(int)),
            "neighbour_id": self.catalog.ids.take(neighbour_rows.astype(int)),
            "share": shares,
        }
        return pa.table(columns).sort_by([("item_id", "ascending"), ("share", "descending")])

    def _prepare_items(self, items: pa.Table) -> pa.Table:
        items = select_current_items(items if isinstance(items, pa.Table) else pa.table(items))
        if self.settings.method != "thompson":
            return add_embeddings(validate_extra_embeddings(items), self._text_settings, self._cache_directory)
        return items.drop_columns(list_embedding_columns(items))


def _get_next_period(latest_period: int | None) -> datetime | np.ndarray:
    if latest_period is None:
        return datetime.now(UTC)
    return np.array([latest_period + MICROSECONDS_PER_SECOND], "datetime64[us]")


def _find_largest_nonzero(weights: np.ndarray, count: int) -> np.ndarray:
    indices = np.flatnonzero(weights)
    if not len(indices):
        return indices
    return indices[np.argpartition(-weights[indices], min(count, len(indices)) - 1)[:count]]
