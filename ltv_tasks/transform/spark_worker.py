"""The process that runs dbt on Spark in the build's directory. Executors read the days and write the marts."""

import sys
from pathlib import Path

from dbt.cli.main import dbtRunner
from pyspark.sql import functions

from ltv_tasks.infrastructure.spark import start_spark_session
from ltv_tasks.transform.dbt_sources import DAILY_SOURCE_COLUMNS
from ltv_tasks.transform.job import AUDIT_MODEL, BuildJob
from ltv_tasks.transform.snapshot import MART_GROUPS, STEP_MARTS


def main(directory: Path, job: BuildJob, dbt_options: list[str]) -> None:
    """Run `job` with `dbt_options` over the sources in `directory`. Exit with 1 if dbt fails."""
    with start_spark_session(job.spark, directory) as spark:
        spark.sql("create database loaded")
        for table in (*DAILY_SOURCE_COLUMNS, "calendar"):
            spark.catalog.createTable(f"loaded.{table}", f"file:{directory / table}", "parquet", mergeSchema="true")
        result = dbtRunner().invoke([*job.command, *dbt_options])
        if not result.success:
            sys.exit(str(result.exception or ""))
        for mart in MART_GROUPS:
            rows = spark.table(f"ltv.{mart}")
            if mart in STEP_MARTS:
                rows = rows.drop(*job.omitted_step_columns)
            # Spark omits the partitioning column from the files, so it partitions by a copy of `day`.
            rows = rows.withColumn("partition_day", functions.col("day"))
            rows.write.parquet(f"file:{directory / mart}", partitionBy="partition_day")
        spark.table(f"ltv.{AUDIT_MODEL}").write.parquet(f"file:{directory / AUDIT_MODEL}")


if __name__ == "__main__":
    main(Path.cwd(), BuildJob.model_validate_json(sys.stdin.read()), sys.argv[1:])
