"""The export task: copies a mart out of the workspace."""

from pathlib import Path

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import write_atomically
from ltv_tasks.infrastructure import sql
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.snapshot import Snapshot

SORT_KEYS = {
    "tuples": "user_id, timestamp, impression_id",
    "open_steps": "user_id, timestamp, impression_id",
    "item_counts": "period, item_id, day",
}


def export_mart(workspace: Workspace, mart: str, output_path: Path) -> int:
    """Write `mart` of `workspace` to the Parquet file `output_path`, and return its number of rows.

    Raises:
        InvalidInputError: If `mart` is not built.
    """
    with Snapshot.pin_current(workspace) as snapshot, workspace.connect_database() as database:
        if snapshot and (files := snapshot.list_files(mart)):
            query = f"from {sql.scan_parquet(files)} order by {SORT_KEYS[mart]}"
        elif snapshot and mart != "item_counts" and (files := snapshot.list_step_files()):
            # If all steps are open, or all are closed, the other mart is empty but has the same columns.
            query = f"from {sql.scan_parquet(files)} where false"
        else:
            raise InvalidInputError(
                f"No {mart} are built in {workspace.home}. Land some complete days and run `ltv build`."
            )
        with write_atomically(output_path.absolute()) as temporary_path:
            statement = f"copy ({query}) to {sql.quote_literal(temporary_path)} (format parquet)"
            ((row_count,),) = database.execute(statement).fetchall()
    return int(row_count)
