"""Ranking auctions with the promoted artifacts."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from ltv_ranker.auction.assignment import CONTROL, TREATMENT, is_in_treatment
from ltv_ranker.auction.auctions import Auctions
from ltv_ranker.auction.billing import select_rate_column
from ltv_ranker.auction.explanation import explain_auctions
from ltv_ranker.auction.ownership import index_ownership
from ltv_ranker.auction.slots import fill_slots
from ltv_ranker.champions import describe_billing_mismatch, load_bidders, load_posteriors, load_value_model
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_ranker.recall.posteriors import Posteriors
from ltv_ranker.request_batch import RequestBatch, RequestReader
from ltv_ranker.s3 import S3_SCHEME
from ltv_ranker.settings import RankerSettings
from ltv_ranker.value.model import ValueModel
from ltv_ranker.workspace import RankerWorkspace, open_temporary_workspace

log = logging.getLogger(__name__)

MAX_SLOTS = 100
RATE_COLUMNS = ("ecvr", "ectr")
Q_COLUMNS = ("q", "q_immediate", "q_future")
GROUP_NAMES = pa.array([CONTROL, TREATMENT])  # indexed by whether the user is treated


class Ranker:
    """Ranks with the artifacts that were promoted when it was loaded. Load it again after a promotion or an edit.

    Args:
        settings: The settings of ltv.toml.
        model: The value model, or None if none is promoted or ranking.mode is "off".
        posteriors: The bandit's posteriors, or None if none are promoted.
        seed: The seed of exploration and of draws from the posteriors.
        bidders: The bidders of the candidates that have no bidder_id; those of `model` by default.
    """

    def __init__(
        self,
        settings: RankerSettings,
        model: ValueModel | None,
        posteriors: Posteriors | None,
        seed: int | None = None,
        bidders: BidderCatalog | None = None,
    ) -> None:
        self.settings = settings
        self.model = model
        self.posteriors = posteriors
        self.bidders = bidders or (model.bidders if model else None)
        self.request_reader = RequestReader(settings.tables.impressions, settings.timezone)
        self._rng = np.random.default_rng(seed)
        self._model_version = pa.scalar(model.version if model else None, pa.string())

    @classmethod
    def load(cls, home: Path | str | None = None, seed: int | None = None, version: str | None = None) -> Self:
        """Load the champions into memory.

        Args:
            home: The workspace; LTV_HOME or ./workspace by default. A host without a workspace passes the s3:// URL
                of storage.artifacts instead. `billing` and ranking.own_ads_set_prices are then the value model's,
                all other settings have their defaults, and no file stays on disk.
            seed: The seed of exploration and of draws from the posteriors.
            version: A stored version of the value model to use instead of the champion, promoted or not.

        Raises:
            InvalidInputError: If the workspace does not exist, a setting is invalid, a champion is damaged, or the
                URL is malformed, lacks credentials or has no champion.
            OSError: If the bucket cannot be read.
        """
        if not (isinstance(home, str) and home.startswith(S3_SCHEME)):
            return cls._load_from_workspace(RankerWorkspace.open(home), seed, version)
        with open_temporary_workspace(home) as workspace:
            ranker = cls._load_from_workspace(workspace, seed, version)
        if not (ranker.model or ranker.posteriors):
            raise InvalidInputError(f"There is no promoted artifact at {home}. Pass the URL of storage.artifacts.")
        if ranker.model and ranker.model.weights.billing:
            weights = ranker.model.weights
            ranking = ranker.settings.ranking.model_copy(update={"own_ads_set_prices": weights.own_ads_set_prices})
            ranker.settings = ranker.settings.model_copy(update={"billing": weights.billing, "ranking": ranking})
        return ranker

    def rank(self, table: pa.Table, slots: int = 1, explain: bool = False) -> pa.Table:
        """Run the auctions whose candidates are the rows of `table`, with `slots` winners each.

        Returns:
            The rows of `table`, in its order, with the columns q, q_immediate, q_future, score, won, slot, price,
            propensity and model_version. An experiment adds experiment_group, shadow mode adds shadow_won, and both
            add is_plain_auction. A missing rate of the billed event is replaced by the draw that was used. `explain`
            adds bidder_id, beta and the columns of `explain_auctions`.

        Raises:
            InvalidInputError: If `slots` or a candidate is invalid, ranking.mode needs a model and none is promoted,
                or the model was calibrated for another `billing`.
        """
        ranking = self.settings.ranking
        if not 1 <= slots <= MAX_SLOTS:
            raise InvalidInputError(f"slots must be from 1 to {MAX_SLOTS}, not {slots}.")
        if not self.model and ranking.mode != "off":
            raise InvalidInputError(
                'No value model is promoted yet. Run `ltv run`, or set ranking.mode = "off" for the plain auction.'
            )
        if billing_mismatch := describe_billing_mismatch(self.model, self.settings):
            raise InvalidInputError(billing_mismatch)
        requests = self.request_reader.read(table)
        row_count = len(requests)
        uses_ectr = self.model and self.model.weights.uses_ectr
        rate_column = "ectr" if uses_ectr else select_rate_column(self.settings.billing, requests.columns)
        rates = {name: requests.normalize_rates(name) for name in RATE_COLUMNS}
        q_parts = self.model.compute_q(requests) if self.model else np.zeros((2, row_count))
        billed_rate = rates[rate_column] if rate_column else np.ones(row_count)
        bidder_ids = requests.columns.get("bidder_id")
        if self.bidders:
            bidder_ids = self.bidders.fill_missing(bidder_ids, requests.columns["item_id"], requests.timestamps)
        auctions, alpha, beta = self._build_auctions(requests, q_parts, billed_rate, rate_column, bidder_ids)
        optional_columns: dict[str, pa.Array] = {}
        is_treated = np.full(row_count, ranking.mode == "live")
        if ranking.mode == "live" and self.settings.experiment.name:
            is_treated, optional_columns["experiment_group"] = self._assign_groups(requests)
        if alpha == 1 and not is_treated.all():
            bid_columns = f"bid and {rate_column}" if rate_column else "bid"
            raise InvalidInputError(
                f"The plain auction, for shadow mode or a control group, needs {bid_columns}, or base_score."
            )
        if ranking.mode == "shadow" or "experiment_group" in optional_columns:
            optional_columns["is_plain_auction"] = pa.array(~is_treated)
        shadow_allocation = None
        if ranking.mode == "shadow":
            shadow_allocation = fill_slots(auctions, np.full(row_count, alpha), np.zeros(row_count), slots, self._rng)
            optional_columns["shadow_won"] = pa.array(shadow_allocation.slot > 0)
        allocation = fill_slots(auctions, alpha * is_treated, ranking.explore * is_treated, slots, self._rng)
        if explain:
            optional_columns["bidder_id"] = pa.nulls(row_count, pa.string()) if bidder_ids is None else bidder_ids
            optional_columns["beta"] = pa.array(np.full(row_count, beta, float))
            optional_columns |= explain_auctions(auctions, requests.columns["item_id"], allocation, shadow_allocation)
        if rate_column and auctions.ecvr is not None and auctions.ecvr is not billed_rate:
            optional_columns[rate_column] = pa.array(auctions.ecvr)
        result_columns = {
            **self._build_q_columns(q_parts),
            "score": pa.array(allocation.score),
            "won": pa.array(allocation.slot > 0),
            "slot": pa.array(allocation.slot, mask=allocation.slot == 0),
            "price": pa.array(allocation.price, from_pandas=True),
            "propensity": pa.array(allocation.propensity),
            "model_version": pa.repeat(self._model_version, row_count),
            **optional_columns,
        }
        if requests.source_rows is not None:
            inverse_order = pa.array(np.argsort(requests.source_rows))
            result_columns = {name: column.take(inverse_order) for name, column in result_columns.items()}
        columns = dict(zip(table.schema.names, table.columns, strict=True)) | result_columns
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def recall(self, k: int, eligible: Sequence[str] | None = None) -> list[str]:
        """Draw up to `k` item ids from the posteriors, best first, among `eligible` or else the listed items.

        Raises:
            InvalidInputError: If `k` is negative, or no posteriors are promoted.
        """
        if not self.posteriors:
            raise InvalidInputError("No posteriors are promoted yet. Run `ltv run`, or the DAG bandit_refresh.")
        return self.posteriors.recall(k, self._rng, eligible)

    @classmethod
    def _load_from_workspace(cls, workspace: RankerWorkspace, seed: int | None, version: str | None) -> Self:
        bidders = None
        if workspace.settings.ranking.mode == "off":
            try:
                bidders = load_bidders(workspace)
            except (InvalidInputError, pa.ArrowInvalid) as error:  # this mode must work with a damaged model
                log.warning("Only the requests' bidder_id names the bidders. %s", error)
        return cls(workspace.settings, load_value_model(workspace, version), load_posteriors(workspace), seed, bidders)

    def _build_auctions(
        self,
        requests: RequestBatch,
        q_parts: np.ndarray,
        rate: np.ndarray | None,
        rate_column: str | None,
        bidder_ids: pa.Array | None,
    ) -> tuple[Auctions, float, float]:
        """Return the auctions of `requests`, α and β. Without bids and base scores, α and β are 1.

        Args:
            q_parts: Q and its immediate part, with shape [2, row].
            rate: The rate of the billed event, with NaN where it is missing, or None if no row has one.
            rate_column: The column that `rate` comes from, or None if impressions are billed.
            bidder_ids: The bidder of each row, or None if no row has one.
        """
        bid = requests.read_numbers("bid")
        base_score = requests.read_numbers("base_score")
        alpha = self.model.weights.alpha if self.model else 0.0
        beta = self.model.weights.beta if self.model else 1.0
        if bid is not None and (rate is not None or base_score is None):
            if self.model and self.model.weights.billing is None and rate_column != "ecvr":
                raise InvalidInputError(
                    f"Value model {self.model.version} is from release 0.1, so its α weighs Q against bid·ecvr, and "
                    f'does not fit billing = "{self.settings.billing}". Train a new model with `ltv run`.'
                )
            rate = self._fill_missing_rates(requests, rate, rate_column)
            base_score = bid * rate
        else:
            bid = None
            rate = None
        if base_score is None:
            base_score = np.zeros(len(requests))
            alpha = 1.0 if len(requests) else 0.0  # an empty table is valid in every mode
            beta = 1.0  # no base score accounts for the immediate reward
        elif alpha == 1:
            raise InvalidInputError(
                "The model was trained on logs without bid or base_score, so it cannot weigh Q against them. "
                "Log them with the impressions, or leave them out of the requests."
            )
        weighted_q = q_parts[0] if beta == 1 else q_parts[0] - (1 - beta) * q_parts[1]
        reserve = self._get_reserve(requests)
        ownership = index_ownership(
            requests.auction_index, requests.columns["item_id"], bidder_ids, self.settings.ranking.own_ads_set_prices
        )
        return (
            Auctions(
                requests.auction_index, base_score, weighted_q, bid, rate, reserve, requests.is_eligible, *ownership
            ),
            alpha,
            beta,
        )

    def _build_q_columns(self, q_parts: np.ndarray) -> dict[str, pa.Array]:
        """Return the `Q_COLUMNS` from Q and its immediate part in `q_parts`. They are null without a model."""
        q, q_immediate = q_parts
        if not self.model:
            return dict.fromkeys(Q_COLUMNS, pa.nulls(len(q), pa.float64()))
        return dict(zip(Q_COLUMNS, map(pa.array, (q, q_immediate, q - q_immediate)), strict=True))

    def _get_reserve(self, requests: RequestBatch) -> np.ndarray | float:
        """Return each row's reserve price, which is ranking.reserve where the request has none."""
        reserve = requests.read_numbers("reserve", is_nullable=True)
        default_reserve = self.settings.ranking.reserve
        return default_reserve if reserve is None else np.where(np.isnan(reserve), default_reserve, reserve)

    def _fill_missing_rates(
        self, requests: RequestBatch, rate: np.ndarray | None, rate_column: str | None
    ) -> np.ndarray:
        """Return `rate` itself if it is complete, or else a copy with draws from the posteriors of the billed event."""
        if rate is None:
            rate = np.full(len(requests), np.nan)
        missing_rows = np.isnan(rate).nonzero()[0]
        if not len(missing_rows):
            return rate
        billing = self.settings.billing
        if not self.posteriors or self.posteriors.success != billing:
            reason = f"it has a bid but no {rate_column}, and no posteriors of {billing}s are promoted"
            raise requests.create_row_error(int(missing_rows[0]), reason)
        rate = rate.copy()
        rate[missing_rows] = self.posteriors.draw_rates(requests.columns["item_id"].take(missing_rows), self._rng)
        return rate

    def _assign_groups(self, requests: RequestBatch) -> tuple[np.ndarray, pa.Array]:
        """Return whether each row is treated, and its group. A row without user_id is untreated and has no group."""
        experiment = self.settings.experiment
        assert experiment.name
        user_ids = requests.columns["user_id"]
        is_anonymous = user_ids.is_null().to_numpy(False)
        is_treated = is_in_treatment(user_ids.fill_null(""), experiment.name, experiment.share) & ~is_anonymous
        return is_treated, GROUP_NAMES.take(pa.array(is_treated.astype(np.int8), mask=is_anonymous))
