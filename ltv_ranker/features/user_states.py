"""The features and the latest history of each user, as a value artifact stores them for ranking."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ltv_ranker.artifacts.value_format import USER_EVENTS_FILE, USER_FEATURES_FILE, USER_STATES_FILE
from ltv_ranker.features.lookup import get_column_arrays, is_constant, look_up_indices
from ltv_ranker.features.pipeline import FeaturePipeline, UserFeatures, is_logged_feature
from ltv_ranker.features.recent_events import RecentEvents, find_recent_events, get_day_numbers


class UserStateStore:
    """The user states of the value artifact in `directory`, in memory and already encoded by `features`."""

    def __init__(self, directory: Path, features: FeaturePipeline) -> None:
        states = pq.read_table(directory / USER_STATES_FILE)
        events = pq.read_table(directory / USER_EVENTS_FILE)
        self._features = features
        self._users = UserFeatures(pq.read_table(directory / USER_FEATURES_FILE)).pre_encode(features.encoding.state)
        # The last state has no user id. It is that of a user without a history.
        self._rows_by_user_id = {user_id: row for row, user_id in enumerate(states["user_id"].to_pylist()[:-1])}
        self._unknown_user_row = len(states) - 1
        self._histories = features.encoding.state.encode_columns(get_column_arrays(states))
        event_users = look_up_indices(self._rows_by_user_id, events["user_id"].combine_chunks())
        self._recent_events = find_recent_events(
            events, event_users, np.arange(len(states)), get_day_numbers(states), features.encoding.window
        )
        self._event_items = features.find_item_rows(events["item_id"].combine_chunks(), events["timestamp"].to_numpy())

    def encode(self, columns: dict[str, pa.Array], timestamps: np.ndarray) -> dict[str, np.ndarray]:
        """Return the step inputs of the candidates in `columns` at `timestamps`, each with its user's history.

        If all candidates share one state, it is encoded once, and its inputs have one row.
        """
        state = {name: column for name, column in columns.items() if name == "user_id" or is_logged_feature(name)}
        if all(map(is_constant, state.values())) and not np.count_nonzero(timestamps != timestamps[0]):
            columns = columns | {name: column.slice(0, 1) for name, column in state.items()}
        rows = look_up_indices(self._rows_by_user_id, columns["user_id"], self._unknown_user_row)
        histories = {name: encoded.take(rows, 0) for name, encoded in self._histories.items()}
        recent_events = RecentEvents(
            self._recent_events.event_rows.take(rows, 0), self._recent_events.attributes.take(rows, 0)
        )
        return self._features.encode(columns | histories, timestamps, self._users, recent_events, self._event_items)
