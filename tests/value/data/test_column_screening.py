import pandas as pd
import pyarrow.parquet as pq

from ltv_ranker.artifacts.value_format import USER_FEATURES_FILE
from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.transform.snapshot import Snapshot
from ltv_tasks.value.data.dataset import TrainingDataset


def add_columns(snapshot, table_name, create_rows):
    """Replace the snapshot's table by `create_rows(table, steps)`, which saves a build."""
    path = snapshot.get_table_file(table_name)
    steps = pd.concat(map(pd.read_parquet, snapshot.list_step_files()))
    rows = create_rows(pd.read_parquet(path), steps)
    path.unlink()
    rows.to_parquet(path, index=False)


def count_orders(table, steps, key):
    return table[key].map(steps.groupby(key).reward.sum()).fillna(0).astype(float)


def test_leaking_columns_are_left_out_and_named_in_the_log_the_gate_and_the_report(home_copy, caplog):
    workspace = Workspace.open(home_copy)
    original_features = Ranker.load(home_copy).model.scorer.features.encoding
    with Snapshot.pin_current(workspace) as snapshot:
        add_columns(
            snapshot,
            "users",
            lambda users, steps: users.assign(
                orders=count_orders(users, steps, "user_id"),
                last_seen=users.user_id.map(steps.groupby("user_id").timestamp.max().astype(str)),
            ),
        )
        add_columns(snapshot, "items", lambda items, steps: items.assign(sales=count_orders(items, steps, "item_id")))
    with (home_copy / "ltv.toml").open("a") as file:
        file.write("seed = 1\n")  # a changed setting makes it train again
    workspace = Workspace.open(home_copy)
    registry = ArtifactRegistry(workspace, "value")
    version = train_value_model(workspace)
    registry.promote_version(version)

    encoding = Ranker.load(home_copy).model.scorer.features.encoding
    assert encoding.state.number_names == original_features.state.number_names
    assert encoding.item.number_names == original_features.item.number_names
    assert "orders" not in pq.read_schema(registry.directory / version / USER_FEATURES_FILE).names
    [check] = [check for check in registry.read_gate_result(version).checks if "leaking" in check.name]
    assert check.observed == 3
    for text in (caplog.text, check.description, (home_copy / "reports" / "value" / f"{version}.html").read_text()):
        assert all(name in text for name in ("users.orders", "users.last_seen", "items.sales"))


def test_a_total_is_used_if_its_history_is_dated_correctly(home_copy):
    def create_history(users, steps):
        later_rows = users.assign(orders=count_orders(users, steps, "user_id"), valid_from=steps.timestamp.max())
        return pd.concat([users.assign(orders=0.0, valid_from=pd.Timestamp("2000-01-01")), later_rows])

    workspace = Workspace.open(home_copy)
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        add_columns(snapshot, "users", create_history)
        screening = TrainingDataset(database, snapshot, workspace.settings).column_screening
    assert not screening.leaks and "users.orders" in screening.passed
