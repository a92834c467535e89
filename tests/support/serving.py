"""A server in the test's process that logs its decisions, on a workspace that needs no model."""

import pyarrow.dataset as ds
from fastapi.testclient import TestClient

from ltv_ranker.server.app import create_app
from ltv_ranker.workspace import RankerWorkspace

CANDIDATES = [{"item_id": "a", "bid": 2, "ecvr": 0.5}, {"item_id": "b", "bid": 1, "ecvr": 0.5}]


def open_client(home):
    """Return a client of a server that logs to `home`/served. Its background threads run in a `with` block."""
    app = create_app(RankerWorkspace.open(home), decisions_directory=home / "served")
    return TestClient(app, base_url="http://localhost")


def post_page(client, user_id, **features):
    """Rank `CANDIDATES` for `user_id`, and return the winner."""
    body = {"user_id": user_id, "features": features, "candidates": CANDIDATES}
    return client.post("/rank", json=body).raise_for_status().json()["winners"][0]


def read_rows(source):
    """Return the rows of the Parquet files in `source`, a directory or a list of files."""
    return ds.dataset(source).to_table().to_pylist()
