"""One run of the dbt project, in its own process and directory, so that no workspace path appears in SQL."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow.parquet as pq

from ltv_ranker.files import write_atomically
from ltv_tasks.infrastructure.bundled import DBT_PROJECT_DIRECTORY
from ltv_tasks.infrastructure.database import compute_limits, get_machine_resources
from ltv_tasks.infrastructure.errors import CheckFailedError
from ltv_tasks.infrastructure.spark import require_spark, strip_java_frames
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.transform.dbt_sources import list_unlogged_step_columns, write_sources
from ltv_tasks.transform.job import AUDIT_MODEL, INTERNAL_STEP_COLUMNS, BuildJob
from ltv_tasks.transform.on_demand import ON_DEMAND_TAG
from ltv_tasks.transform.plan import BuildPlan
from ltv_tasks.transform.snapshot import get_build_settings

PARSE_CACHE_FILE = "partial_parse.msgpack"
BUILD_COMMAND = ["build", "--exclude", f"tag:{ON_DEMAND_TAG}", "--exclude-resource-type", "unit_test"]
MAX_OUTPUT_CHARACTERS = 4000


def build_dbt_environment() -> dict[str, str]:
    """Return the environment variables for dbt, with the DuckDB limits that profiles.yml reads."""
    # A team's own DBT_* variables are meant for its own projects.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("DBT_")}
    limits = compute_limits(*get_machine_resources())
    return inherited | {f"LTV_{name.upper()}": value for name, value in limits.items()}


@dataclass(frozen=True)
class DbtRunner:
    """A dbt `process` for `workspace` that waits for one build, which it runs in the scratch `directory`."""

    workspace: Workspace
    directory: Path
    process: subprocess.Popen[str]

    @classmethod
    @contextmanager
    def start(cls, workspace: Workspace) -> Iterator[Self]:
        """Start the process for `workspace`, and kill it and remove its directory on exit.

        dbt takes seconds to start, so callers start it before they load and validate the days.
        """
        with workspace.create_scratch_directory() as directory:
            target_directory = directory / "target"
            target_directory.mkdir()
            if (parse_cache := _get_parse_cache_path(workspace)).exists():
                shutil.copyfile(parse_cache, target_directory / PARSE_CACHE_FILE)
            with subprocess.Popen(
                _build_worker_command(workspace, target_directory),
                cwd=directory,
                env=build_dbt_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            ) as process:
                try:
                    yield cls(workspace, directory, process)
                finally:
                    process.kill()

    def run_build(self, plan: BuildPlan) -> list[dict[str, Any]]:
        """Write each mart's stale days in `plan` to `directory`, and return the rows of the step_audit model.

        Raises:
            CheckFailedError: If a dbt data test fails.
            InvalidInputError: If the engine is Spark, and Spark cannot run here.
            OSError: If dbt fails for another reason.
        """
        workspace = self.workspace
        target_directory = self.directory / "target"
        if workspace.settings.engine == "spark":
            require_spark(workspace.home)
        write_sources(workspace.home, plan, self.directory)
        job = BuildJob(
            command=BUILD_COMMAND,
            days=plan.stale_days,
            omitted_step_columns=[*INTERNAL_STEP_COLUMNS, *list_unlogged_step_columns(workspace.home, plan)],
            spark=workspace.settings.spark,
        )
        stdout, stderr = self.process.communicate(job.model_dump_json())
        if self.process.returncode:
            output = stdout[:MAX_OUTPUT_CHARACTERS] + strip_java_frames(stderr)[-MAX_OUTPUT_CHARACTERS:]
            raise _create_build_error(target_directory, output)
        for path in (_get_parse_cache_path(workspace), workspace.reports_directory / "dbt" / "manifest.json"):
            with write_atomically(path) as temporary_path:
                shutil.copyfile(target_directory / path.name, temporary_path)
        return pq.read_table(self.directory / AUDIT_MODEL).to_pylist()

    def count_orders(self, day: date) -> dict[str, int]:
        """Return the orders of `day` by their attribution, from the order_attribution mart that `run_build` wrote."""
        files = (self.directory / "order_attribution").glob(f"*={day}/*.parquet")
        return {row["attribution"]: row["orders"] for file in files for row in pq.ParquetFile(file).read().to_pylist()}


def _build_worker_command(workspace: Workspace, target_directory: Path) -> list[str]:
    engine = workspace.settings.engine
    flags = ["--quiet", "--no-use-colors", "--no-version-check"]
    options = {
        "--project-dir": str(DBT_PROJECT_DIRECTORY),
        "--profiles-dir": str(DBT_PROJECT_DIRECTORY),
        "--target": engine,
        "--target-path": str(target_directory),
        "--log-path": str(target_directory),
        "--log-level-file": "none",
        "--vars": json.dumps(get_build_settings(workspace.settings)),
    }
    return [sys.executable, "-m", f"ltv_tasks.transform.{engine}_worker", *flags, *chain.from_iterable(options.items())]


def _get_parse_cache_path(workspace: Workspace) -> Path:
    return workspace.data_directory / "dbt" / workspace.settings.engine / PARSE_CACHE_FILE


def _create_build_error(target_directory: Path, output: str) -> Exception:
    results_path = target_directory / "run_results.json"
    results = json.loads(results_path.read_bytes())["results"] if results_path.exists() else []
    if any(result["status"] == "fail" for result in results):
        return CheckFailedError(f"A dbt data test failed, so the current snapshot is unchanged.\n{output}")
    return OSError(f"dbt could not finish, so the current snapshot is unchanged.\n{output}")
