"""The Spark driver that starts the training workers on executors."""

import sys
from importlib import import_module
from pathlib import Path

from pyspark.ml.torch.distributor import TorchDistributor

from ltv_tasks.infrastructure.spark import start_spark_session
from ltv_tasks.settings.spark import SparkSettings


def run_driver(worker_count: int, job_directory: Path, settings: SparkSettings) -> None:
    """Run the job in `job_directory` in `worker_count` tasks, on the cluster of `settings`."""
    with start_spark_session(settings, job_directory) as spark:
        has_gpus = spark.conf.get("spark.task.resource.gpu.amount", None) is not None
        distributor = TorchDistributor(worker_count, local_mode=False, use_gpu=has_gpus)
        distributor.run(lambda: import_module("ltv_tasks.value.training.workers").run_worker(job_directory))


if __name__ == "__main__":
    run_driver(int(sys.argv[1]), Path(sys.argv[2]), SparkSettings.model_validate_json(sys.stdin.read()))
