"""What the logs tell about a user before a page was chosen. Training and the offline estimate adjust for it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.value.causal import Baseline, average_by_group
from ltv_ranker.value.effects import EffectInputs, ItemEffect
from ltv_tasks.statistics.splines import choose_knots, expand_linear_spline
from ltv_tasks.value.causal.levels import SelectionBias, fit_audience_shifts
from ltv_tasks.value.causal.offsets import fit_offsets, measure_noise_variance
from ltv_tasks.value.causal.regression import MAX_ITEM_COLUMNS, MAX_STATE_COLUMNS, EffectRegression, select_basis
from ltv_tasks.value.data.logged_auctions import LoggedCandidates
from ltv_tasks.value.data.trajectories import Trajectories

BASIS_SAMPLE_ROWS = 100_000
MIN_CANDIDATE_ROWS = 1000  # with fewer, the offsets come from the impressions
MIN_REPEAT_SHARE = 0.2  # of impressions that follow another in their visit; below it, a user's visits are compared
MIN_LEVEL_DEVIATION = 0.05  # in log eCVR
PAGES_PER_KNOT = 500
MAX_FINE_KNOTS = 24
KNOT_COUNT = 6


@dataclass(frozen=True)
class AdjustmentModel:
    """The offsets of the items in eCVRs and bids, from which a logged page's levels follow.

    Attributes:
        audience_shifts: For each catalog row, what showing it adds to the estimate of the level.
        constant_level: Replaces every level if the eCVR knows nothing beyond the logged features. The levels are then
            only the offsets' errors, which would reveal the item to the baseline.
    """

    regression: EffectRegression
    rate_offset: ItemEffect
    bid_offset: ItemEffect
    selection_bias: SelectionBias
    audience_shifts: np.ndarray
    constant_level: float | None = None


@dataclass(frozen=True)
class AdjustedPages:
    """The pages of `impressions`, with what `model` derives from them.

    Attributes:
        encoded: The encoded state of each page, and the item and the log eCVR of each impression.
        inputs: The impressions, whose states are the pages.
    """

    impressions: Trajectories
    model: AdjustmentModel
    encoded: dict[str, np.ndarray]
    inputs: EffectInputs

    @classmethod
    def build(cls, impressions: Trajectories, model: AdjustmentModel) -> AdjustedPages:
        """Encode `impressions` for `model`."""
        encoded = _encode_pages(impressions, model.regression.features)
        return cls(impressions, model, encoded, model.regression.build_inputs(encoded, impressions.page_index))

    @cached_property
    def rate_offset(self) -> np.ndarray:
        """The offset in each impression's log eCVR."""
        return self.model.rate_offset.compute(self.inputs)

    @cached_property
    def strength(self) -> np.ndarray:
        """The mean of log bid + offset on each page, or NaN where exploration chose the page."""
        strength = self._average(_compute_log(self.impressions.get_column("bid")) + self.rate_offset)
        return np.where(self.impressions.is_page_explored, np.nan, strength)

    @cached_property
    def mean_residual(self) -> np.ndarray:
        """The mean of log eCVR − offset over each page's winners, or NaN without an eCVR."""
        return self._average(self.encoded["log_ecvr"] - self.rate_offset)

    @cached_property
    def level(self) -> np.ndarray:
        """The level of each page's auction as estimated from its winners, or NaN without an eCVR."""
        if self.model.constant_level is not None:
            return np.where(np.isnan(self.mean_residual), np.nan, self.model.constant_level)
        audience_shift = self._average(self.model.audience_shifts[self.inputs.item_rows])
        return self.mean_residual - self.model.selection_bias.compute(self.strength) + audience_shift

    def compute_candidate_residuals(self, candidates: LoggedCandidates) -> np.ndarray:
        """Return log eCVR − offset for each of `candidates`, whose mean over an auction is the ranker's level."""
        encoded = candidates.encode_items(self.model.regression.features)
        inputs = replace(self.inputs, state_rows=candidates.page_index, item_rows=encoded["item"])
        return encoded["log_ecvr"] - self.model.rate_offset.compute(inputs)

    def build_history_controls(self, level: np.ndarray) -> np.ndarray:
        """Return [page, column]: the history, the features that were logged with the page, and its `level`."""
        sources = self.model.regression.state_basis.sources
        is_kept = [not name.startswith("users.") and name != "history_days_known" for name in sources]
        state = self.inputs.state_features[:, is_kept]
        return _join_varying([*_expand_quadratic(state), _expand_spline(level, MAX_FINE_KNOTS)])

    def build_state_controls(self, baseline: Baseline) -> np.ndarray:
        """Return [page, column]: the state, `baseline`, the level, the bids and the time, with nonlinear terms."""
        log_bids = _compute_log(self.impressions.get_column("bid"))
        bid_level = self._average(log_bids - self.model.bid_offset.main[self.inputs.item_rows])
        fine_knot_count = int(np.clip(len(baseline.level) // PAGES_PER_KNOT, 2, MAX_FINE_KNOTS))
        hours = self.impressions.pages.table["timestamp"].to_numpy().astype("datetime64[h]").astype(int) % 24
        state = self.inputs.state_features
        columns = [
            np.ones((len(state), 1)),
            state,
            state * np.nan_to_num(baseline.level)[:, None].astype(np.float32),
            _expand_spline(baseline.level, fine_knot_count),
            _expand_spline(baseline.future),
            baseline.immediate[:, None] / baseline.immediate.mean(),
            _expand_spline(bid_level, 3),
            _expand_spline(self.impressions.pages.day_number.astype(float), fine_knot_count),
            _expand_spline(hours.astype(float)),
            _expand_spline(np.bincount(self.impressions.page_index).astype(float)),
            self.impressions.is_page_explored[:, None],
        ]
        return _join_varying(columns)

    def build_controls(self, baseline: Baseline) -> np.ndarray:
        """Return the state's controls, and those for what the user did earlier on the same day."""
        impressions = self.impressions
        earlier_pages = impressions.pages.sum_earlier_in_visit(np.ones(len(baseline.level)))
        columns = [self.build_state_controls(baseline), _expand_spline(np.log1p(earlier_pages))]
        for outcome in (impressions.rewards.sum(1) > 0, impressions.get_column("clicked", False)):
            earlier = impressions.pages.sum_earlier_in_visit(np.bincount(impressions.page_index, outcome))
            columns += [np.log1p(earlier)[:, None], (earlier > 0)[:, None], (earlier / (earlier_pages + 1))[:, None]]
        return _join_varying(columns)

    def _average(self, values: np.ndarray) -> np.ndarray:
        return average_by_group(values, self.impressions.page_index)


def fit_adjustment(
    features: FeaturePipeline, impressions: Trajectories, candidates: LoggedCandidates | None
) -> AdjustedPages:
    """Fit the offsets to `candidates` or, without enough of them, to `impressions`, and return the adjusted pages."""
    encoded = _encode_pages(impressions, features)
    states = slice(None, None, 1 + len(encoded["numbers"]) // BASIS_SAMPLE_ROWS)
    items = encoded["item"][:: 1 + len(impressions) // BASIS_SAMPLE_ROWS]
    encoding = features.encoding
    regression = EffectRegression(
        features,
        select_basis(encoding.state, encoded["numbers"][states], encoded["codes"][states], MAX_STATE_COLUMNS),
        select_basis(encoding.item, features.item_numbers[items], features.item_codes[items], MAX_ITEM_COLUMNS),
        encoded["item"],
    )
    inputs = regression.build_inputs(encoded, impressions.page_index)
    if candidates is not None and len(candidates.page_index) < MIN_CANDIDATE_ROWS:
        candidates = None
    if candidates is not None:
        compared = candidates.encode_items(features)
        compared_inputs = replace(inputs, state_rows=candidates.page_index, item_rows=compared["item"])
        bids = candidates.table["bid"].to_numpy()
        groups = candidates.auction_index
    else:
        compared = encoded
        compared_inputs = inputs
        bids = impressions.get_column("bid")
        has_long_visits = 1 - impressions.is_visit_start.mean() >= MIN_REPEAT_SHARE
        groups = impressions.is_visit_start.cumsum() if has_long_visits else impressions.user_index
    model = AdjustmentModel(
        regression,
        fit_offsets(regression, compared_inputs, compared["log_ecvr"], groups),
        fit_offsets(regression, compared_inputs, _compute_log(bids), groups, has_interactions=False),
        SelectionBias(np.zeros(1), np.zeros(1)),
        np.zeros(len(features.item_numbers)),
    )
    pages = AdjustedPages(impressions, model, encoded, inputs)
    levels = pages.level[~np.isnan(pages.level)]
    if not len(levels):
        return pages
    if levels.std() < MIN_LEVEL_DEVIATION:
        return replace(pages, model=replace(model, constant_level=float(levels.mean())))
    if candidates is None:
        noise_variance = measure_noise_variance(encoded["log_ecvr"] - pages.rate_offset, impressions.page_index)
    else:
        pages, noise_variance = _compare_with_auctions(pages, candidates)
    controls = _join_varying(_expand_quadratic(inputs.state_features))
    shifts = fit_audience_shifts(regression, inputs, pages.level, controls, noise_variance)
    return replace(pages, model=replace(pages.model, audience_shifts=shifts))


def _compare_with_auctions(pages: AdjustedPages, candidates: LoggedCandidates) -> tuple[AdjustedPages, float]:
    """Compare the levels of the winners of `pages` with those of all their `candidates`.

    Returns:
        `pages` corrected for selection, and the variance of the noise that is then left in one winner's log eCVR.
    """
    auctions = candidates.auction_index
    residuals = pages.compute_candidate_residuals(candidates)
    strength = pages.strength[candidates.pages]
    excess_level = pages.mean_residual[candidates.pages] - average_by_group(residuals, auctions)
    selection_bias = SelectionBias.fit(strength, excess_level)
    # The error of an auction's mean is independent of which candidates are above it, so the two variances add.
    auction_variance = measure_noise_variance(residuals, auctions) / np.bincount(auctions)
    page_variance = (excess_level - selection_bias.compute(strength)) ** 2 + auction_variance
    winner_variance = page_variance * np.bincount(pages.impressions.page_index)[candidates.pages]
    noise_variance = float(np.nansum(winner_variance) / max(np.isfinite(winner_variance).sum(), 1))
    return replace(pages, model=replace(pages.model, selection_bias=selection_bias)), noise_variance


def _encode_pages(impressions: Trajectories, features: FeaturePipeline) -> dict[str, np.ndarray]:
    return impressions.encode(features, impressions.page_starts) | impressions.encode_items(features)


def _compute_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.where(values > 0, values, np.nan))


def _expand_quadratic(columns: np.ndarray) -> list[np.ndarray]:
    return [np.ones((len(columns), 1)), columns, columns**2]


def _expand_spline(values: np.ndarray, knot_count: int = KNOT_COUNT) -> np.ndarray:
    return expand_linear_spline(values, choose_knots(values, knot_count))


def _join_varying(blocks: list[np.ndarray]) -> np.ndarray:
    """Keep the first column, which is the intercept, and those that are not constant."""
    columns = np.concatenate(blocks, 1, dtype=np.float32)
    return columns[:, np.r_[True, np.ptp(columns[:, 1:], axis=0) > 0]]
