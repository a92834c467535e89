"""Running the whole pipeline on simulated logs, through Airflow's scheduler."""

import logging
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.ranker import Ranker
from ltv_ranker.settings import SETTINGS_FILE
from ltv_tasks.infrastructure.airflow.client import INGEST_DAG_ID
from ltv_tasks.infrastructure.airflow.server import connect_to_airflow
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.reports.workspace_status import get_status
from ltv_tasks.simulation.marketplace import simulate
from ltv_tasks.simulation.world import REALISTIC_OPTIONS

log = logging.getLogger(__name__)

# It distinguishes the demo's workspace from a user's, and is empty until the simulated logs are complete.
DEMO_MARKER_FILE = ".demo"
SAMPLE_AUCTION_COUNT = 3


def run_demo(home: Path, user_count: int, day_count: int) -> pa.Table:
    """Simulate `user_count` users for `day_count` days in `home`, run the DAGs, and return a few ranked pages.

    Raises:
        InvalidInputError: If `home` has files that are not the demo's, or if an artifact has no champion afterwards.
    """
    ensure_simulated_logs(home, user_count, day_count)
    workspace = Workspace.open(home)
    with connect_to_airflow(workspace) as airflow:
        start_time = datetime.now(UTC)
        airflow.trigger_dag(INGEST_DAG_ID, all_days=True)
        airflow.wait_for_runs(start_time)
    if missing_kinds := [kind for kind, version in get_status(workspace).champions.items() if version is None]:
        raise InvalidInputError(
            f"The demo promoted no {' and no '.join(missing_kinds)} model. `ltv up` shows its runs and their logs."
        )
    requests = pq.read_table(home / "requests.parquet")
    sample_request_ids = pc.unique(requests["request_id"])[:SAMPLE_AUCTION_COUNT]
    sample_requests = requests.filter(pc.is_in(requests["request_id"], sample_request_ids))
    return Ranker.load(home, seed=0).rank(sample_requests, slots=REALISTIC_OPTIONS["slots"])


def ensure_simulated_logs(home: Path, user_count: int, day_count: int) -> None:
    """Simulate the logs of `user_count` users for `day_count` days in `home`, unless an earlier demo left its logs.

    Raises:
        InvalidInputError: If `home` has files that are not the demo's.
    """
    marker_path = home / DEMO_MARKER_FILE
    if not marker_path.exists():
        if home.exists() and any(home.iterdir()):
            raise InvalidInputError(
                f"{home} is not empty, and the demo overwrites nothing. Pass an empty directory as --home."
            )
        home.mkdir(parents=True, exist_ok=True)
        marker_path.touch()
    if marker_path.read_text(encoding="utf-8"):
        log.info("Using the logs that an earlier demo simulated in %s", home)
        return
    log.info("Simulating %d days of a marketplace with %s users", day_count, f"{user_count:,}")
    simulate(home, users=user_count, days=day_count, seed=0, **REALISTIC_OPTIONS)
    (home / SETTINGS_FILE).write_text('reward = "value"\n', encoding="utf-8")
    marker_path.write_text("The logs in this workspace are simulated.\n", encoding="utf-8")
