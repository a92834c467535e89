"""The logged candidates of some pages, and the anonymous pages that a replay adds to the users'."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ltv_ranker.features.lookup import get_column_arrays
from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_tasks.infrastructure import sql
from ltv_tasks.transform.on_demand import render_model
from ltv_tasks.value.data.dataset import TrainingDataset
from ltv_tasks.value.data.trajectories import Trajectories

STEP_COLUMNS = ("impression_id", "request_id", "day", "timestamp", "item_id", "bid", "ecvr", "ectr")
ANONYMOUS_ID_PREFIX = "~anonymous-"  # of the user_id that stands for one anonymous page
SAMPLING_BUCKET_COUNT = 1_000_003


@dataclass(frozen=True)
class LoggedCandidates:
    """Candidates, with the rows of an auction adjacent.

    Attributes:
        table: The columns page, timestamp, item_id, bidder_id, bid, ecvr, ectr, eligible and reserve, and in shown_row
            the row of the candidate's impression among the trajectories, or -1 if it lost.
    """

    table: pa.Table

    @cached_property
    def page_index(self) -> np.ndarray:
        """The page of each candidate."""
        return self.table["page"].to_numpy()

    @cached_property
    def auction_index(self) -> np.ndarray:
        """The auction of each candidate, from 0."""
        return np.cumsum(np.diff(self.page_index, prepend=-1) > 0) - 1

    @cached_property
    def pages(self) -> np.ndarray:
        """The page of each auction."""
        return np.unique(self.page_index)

    def select_auctions(self, is_selected: np.ndarray) -> LoggedCandidates:
        """Keep the auctions where `is_selected` is true."""
        return LoggedCandidates(self.table.filter(is_selected[self.auction_index]).combine_chunks())

    def look_up_bidders(self, features: FeaturePipeline) -> pa.Array:
        """Return each candidate's logged bidder_id, or else its item's in the catalog of `features`, or else null."""
        columns = get_column_arrays(self.table)
        return features.bidders.fill_missing(
            columns["bidder_id"], columns["item_id"], self.table["timestamp"].to_numpy()
        )

    def encode_items(self, features: FeaturePipeline) -> dict[str, np.ndarray]:
        """Encode the item and the eCVR of every candidate with `features`."""
        return features.encode_items(get_column_arrays(self.table), self.table["timestamp"].to_numpy())


def sample_traffic(dataset: TrainingDataset, max_impressions: int) -> tuple[Trajectories, Trajectories]:
    """Sample equal shares of the users and of the anonymous pages of `dataset`, about `max_impressions` in all.

    Returns:
        The users' steps, and the same steps followed by the anonymous pages. Each of those is a user without
        features, history or outcome, which is how the ranker scores an anonymous request.
    """
    anonymous_count = sum(
        dataset.calendar.get_partition("impressions", day).anonymous_row_count for day in dataset.days
    )
    share = max_impressions / (dataset.step_count + anonymous_count)
    impressions = dataset.sample_users(math.ceil(share * dataset.step_count))
    if not anonymous_count:
        return impressions, impressions
    files = dataset.snapshot.list_files("anonymous_impressions", dataset.days)
    rows = dataset.database.sql(f"from {sql.scan_parquet(files)}")
    page_id = "coalesce(request_id, impression_id)" if "request_id" in rows.columns else "impression_id"
    anonymous = (
        rows.filter(f"md5_number_lower({page_id}) % {SAMPLING_BUCKET_COUNT} < {share * SAMPLING_BUCKET_COUNT}")
        .select(f"* replace ('{ANONYMOUS_ID_PREFIX}' || {page_id} as user_id)")
        .order("user_id, timestamp, impression_id")
        .to_arrow_table()
    )
    anonymous = anonymous.select([name for name in anonymous.column_names if name in impressions.table.column_names])
    table = pa.concat_tables([impressions.table, anonymous], promote_options="permissive")
    return impressions, replace(impressions, table=table.combine_chunks())


def read_logged_candidates(
    dataset: TrainingDataset, impressions: Trajectories, is_page_selected: np.ndarray, max_rows: int
) -> LoggedCandidates | None:
    """Read the candidates of the selected pages of `impressions`, thinned to about `max_rows`, or None without any."""
    files = dataset.snapshot.list_files("candidates")
    if not files:
        return None
    rows = np.flatnonzero(is_page_selected[impressions.page_index])
    steps = impressions.table.select([name for name in STEP_COLUMNS if name in impressions.table.column_names])
    steps = steps.take(rows).append_column("row", pa.array(rows))
    dataset.database.register("selected_steps", steps.append_column("page", pa.array(impressions.page_index[rows])))
    auctions = render_model("logged_auctions", {"steps": "selected_steps", "candidates": sql.scan_parquet(files)})
    table = dataset.database.sql(f"""
        select
            first_steps.page, first_steps.timestamp, auctions.item_id, auctions.bid, auctions.ecvr, auctions.ectr,
            auctions.eligible, auctions.reserve, auctions.bidder_id, coalesce(shown_steps.row, -1) as shown_row
        from {auctions} as auctions
        join selected_steps as first_steps using (impression_id, day)
        left join selected_steps as shown_steps
            on auctions.shown_impression_id = shown_steps.impression_id and auctions.day = shown_steps.day
        order by first_steps.page, auctions.item_id""").to_arrow_table()
    if not len(table):
        return None
    candidates = LoggedCandidates(table)
    # Every n-th auction, since the first ones would be those of the lowest user ids.
    return candidates.select_auctions(np.arange(len(candidates.pages)) % (1 + len(table) // max_rows) == 0)
