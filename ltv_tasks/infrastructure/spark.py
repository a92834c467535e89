"""The Spark driver's session. The driver runs in a subprocess, so that its JVM exits when that process does."""

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ltv_ranker.errors import InvalidInputError
from ltv_tasks.settings.spark import SparkSettings

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SHUFFLE_PARTITIONS_PER_CORE = 8
DEFAULT_CONFIG = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.memory": "2g"}
# Results depend on these, so they override both spark.conf and a cluster's defaults.
FIXED_CONFIG = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "true",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}


def require_spark(directory: Path) -> None:
    """Raise InvalidInputError if Spark or Java is not installed, or if the path `directory` has a glob character."""
    if not find_spec("pyspark") or not find_spec("dbt.adapters.spark"):
        raise InvalidInputError("Spark is not installed. Install the package with its extra `spark`.")
    if not os.environ.get("JAVA_HOME") and not shutil.which("java"):
        raise InvalidInputError("Spark needs Java 17 or later, on PATH or in JAVA_HOME.")
    if glob_character := re.search(r"[][{}*?:\\]", str(directory)):
        raise InvalidInputError(
            f"Spark reads the {glob_character[0]} in {directory} as a pattern. "
            "Move the workspace to a path without that character."
        )


def is_local_master(settings: SparkSettings) -> bool:
    """Return whether `settings.master` runs all executors on this machine, as local[4] and local-cluster[...] do."""
    return settings.master.startswith("local")


def strip_java_frames(output: str) -> str:
    """Return a process's `output` without the frames of Java stack traces."""
    return "\n".join(line for line in output.splitlines() if not line.startswith("\tat "))


@contextmanager
def start_spark_session(settings: SparkSettings, directory: Path) -> Iterator[SparkSession]:
    """Yield a session on `settings.master` that stores its tables under `directory`.

    Raises:
        SystemExit: If no executor runs a job within `settings.wait_seconds`.
    """
    from pyspark.sql import SparkSession

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    config = dict(DEFAULT_CONFIG)
    if is_local_master(settings):
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        config["spark.driver.host"] = "127.0.0.1"
        config["spark.sql.shuffle.partitions"] = str(SHUFFLE_PARTITIONS_PER_CORE * (os.cpu_count() or 1))
    config |= dict(line.split("=", 1) for line in settings.conf)
    config |= FIXED_CONFIG
    # Without the scheme, a Hadoop cluster resolves the path in HDFS, where no cleanup or erasure reaches the tables.
    config["spark.sql.warehouse.dir"] = f"file:{directory / 'warehouse'}"
    with SparkSession.builder.master(settings.master).appName("ltv").config(map=dict(config)).getOrCreate() as spark:
        spark.sparkContext.setLogLevel("ERROR")
        _wait_for_executor(spark, settings)
        yield spark


def _wait_for_executor(spark: SparkSession, settings: SparkSettings) -> None:
    """Run a trivial job with a timeout, since Spark itself waits for an executor indefinitely."""
    start_time = time.monotonic()
    timer = threading.Timer(settings.wait_seconds, spark.sparkContext.cancelAllJobs)
    timer.start()
    try:
        spark.range(1).collect()
    except Exception:
        if time.monotonic() - start_time < settings.wait_seconds:
            raise
        sys.exit(f"No executor of {settings.master} ran a job within {settings.wait_seconds:g} seconds.")
    finally:
        timer.cancel()
