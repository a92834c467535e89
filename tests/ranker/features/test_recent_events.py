from datetime import date

import numpy as np
import pyarrow as pa

from ltv_ranker.features.recent_events import HistoryWindow, find_recent_events


def test_a_click_enters_the_history_only_after_its_own_day():
    events = pa.table({"day": [date(1970, 1, 2)], "clicked": [True], "click_delay": [1], "conversion_delay": [0]})
    window = HistoryWindow(event_count=1, day_count=5, lag_days=1)
    recent = find_recent_events(events, np.zeros(1, int), np.zeros(2, int), np.array([2, 3]), window)
    assert recent.attributes[:, 0].tolist() == [[1, 1, 0], [2, 1, 1]]
