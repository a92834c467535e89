import numpy as np
import pyarrow as pa
import pytest
import torch

from ltv_ranker.features.pipeline import FeatureEncoding, FeaturePipeline
from ltv_ranker.features.recent_events import HistoryWindow
from ltv_tasks.settings import Settings
from ltv_tasks.value.data.feature_fitting import fit_table_encoder
from ltv_tasks.value.models.q_model import QModel


@pytest.fixture
def model_factory():
    """Creates a model with random weights, whose state and 10 items have the features in `columns`."""

    def create_model(columns=None, event_count=2, **value_settings):
        columns = columns or {"x": [1, 2], "y": [1, 2], "city": ["a", "b"]}
        encoder = fit_table_encoder(pa.table({name: values * 20 for name, values in columns.items()}))
        window = HistoryWindow(event_count=event_count, day_count=4, lag_days=1)
        encoding = FeatureEncoding(state=encoder, item=encoder, window=window, log_ecvr=(0, 0, 0), required=[])
        item_columns = {name: pa.array(values * 5) for name, values in columns.items()}
        catalog = pa.table({"item_id": list("abcdefghi")})
        features = FeaturePipeline(encoding, catalog, *encoder.encode(item_columns, 10))
        model = QModel(features, Settings(horizon_days=4, value={"hidden": [8, 4], **value_settings}), delay_count=3)
        rng = np.random.default_rng(model.settings.value.seed)
        for tensor in model.state_dict().values():
            tensor.copy_(torch.tensor(rng.uniform(-0.1, 0.3, tensor.shape)))
        return model

    return create_model
