"""One simulated workspace with both champions, created once for all the tests that need it."""

import os
import shutil
from datetime import timedelta

import pytest
from filelock import FileLock

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run in parallel

# A strong long-term effect and many held-out users give a small log the evidence for α > 0 and for an advantage.
WORLD_OPTIONS = {"users": 5000, "long_term": 2.0, "conversion_rate": 0.25, "impressions_per_visit": 1.4}
SETTINGS = "horizon_days = 4\n[value]\nupdates = 400\nheld_out = 0.4\n"


@pytest.fixture(scope="session")
def promoted_home(tmp_path_factory):
    """A read-only workspace with champions of twelve days. The files of a thirteenth are in `later/`."""
    from ltv_tasks.infrastructure.workspace import Workspace
    from ltv_tasks.pipeline.run import run_pipeline
    from ltv_tasks.simulation.marketplace import simulate

    base_directory = tmp_path_factory.getbasetemp()
    shared_directory = base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory
    home = shared_directory / "promoted"
    with FileLock(f"{home}.lock"):
        if not (home / "artifacts" / "bandit" / "standing.json").exists():
            last_day = simulate(home, days=13, **WORLD_OPTIONS).world.start + timedelta(12)
            for path in (home / "landing").glob(f"*/{last_day}.parquet"):
                os.renames(path, home / "later" / path.parent.name / path.name)
            (home / "ltv.toml").write_text(SETTINGS)
            run_pipeline(Workspace.open(home))
    return home


@pytest.fixture
def home_copy(promoted_home, tmp_path):
    """A writable copy of `promoted_home`."""
    return shutil.copytree(promoted_home, tmp_path / "home", symlinks=True)
