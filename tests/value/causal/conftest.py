import numpy as np
import pyarrow as pa
import pytest

from ltv_ranker.features.pipeline import UserFeatures
from ltv_ranker.features.recent_events import HistoryWindow
from ltv_ranker.value.effects import ColumnBasis, EffectInputs
from ltv_tasks.value.causal.regression import EffectRegression
from ltv_tasks.value.data.feature_fitting import fit_feature_pipeline


@pytest.fixture
def regression_factory():
    """Creates a regression and its inputs for the item indices `items`, whose states `state_rows` have no features."""

    def create_regression(items, state_rows):
        timestamps = np.zeros(len(items), "datetime64[us]")
        steps = pa.table({"user_id": state_rows.astype(str), "item_id": items.astype(str), "timestamp": timestamps})
        window = HistoryWindow(event_count=0, day_count=4, lag_days=1)
        users = UserFeatures(pa.table({"user_id": ["0"]}))
        features = fit_feature_pipeline(steps, users, pa.table({"item_id": np.unique(items).astype(str)}), window)
        basis = ColumnBasis(number_indices=[], code_columns=[], codes=[], means=[], sources=[])
        state_count = state_rows.max() + 1
        inputs = EffectInputs(
            np.zeros((state_count, 0)),
            np.zeros((state_count, 2, 0)),
            np.zeros((len(features.item_numbers), 0)),
            state_rows,
            features.find_item_rows(steps["item_id"].combine_chunks(), timestamps),
        )
        return EffectRegression(features, basis, basis, inputs.item_rows), inputs

    return create_regression
