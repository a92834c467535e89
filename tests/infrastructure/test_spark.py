import subprocess
import sys

import pytest
from support.programs import require_program

# A default file system that does not exist stands for HDFS: any path without a scheme fails on it.
SAVE_TABLE_SCRIPT = """
from pathlib import Path
from ltv_tasks.infrastructure.spark import start_spark_session
from ltv_tasks.settings.spark import SparkSettings

settings = SparkSettings(master="local[1]", conf=["spark.hadoop.fs.defaultFS=absent:/"])
with start_spark_session(settings, Path.cwd()) as spark:
    spark.sql("create database ltv")
    spark.range(1).write.saveAsTable("ltv.users")
"""


@pytest.mark.slow
def test_tables_are_stored_in_the_given_directory_whatever_the_default_file_system(tmp_path):
    require_program("java")
    directory = tmp_path / "a workspace"
    directory.mkdir()
    subprocess.run([sys.executable, "-c", SAVE_TABLE_SCRIPT], cwd=directory, check=True)
    assert list(directory.glob("warehouse/ltv.db/users/*.parquet"))
