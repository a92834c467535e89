"""Training in several processes, under torchrun or Spark's TorchDistributor. Each worker runs this module."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import distributed

from ltv_ranker.features.pipeline import FeaturePipeline
from ltv_ranker.files import write_text
from ltv_tasks.infrastructure.spark import is_local_master, require_spark, strip_java_frames
from ltv_tasks.settings import Settings
from ltv_tasks.value.models.q_model import QModel
from ltv_tasks.value.training.fitting import fit_networks
from ltv_tasks.value.training.history import TrainingHistory

JOB_FILE = "job.json"
COLLECTIVE_TIMEOUT = timedelta(minutes=30)
MAX_ERROR_CHARACTERS = 3000
LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"


class TrainingJob(BaseModel):
    """The arguments of `QModel` and `fit_networks` for the workers, and in `histories` the result of rank 0."""

    settings: Settings
    delay_count: int
    training_shards: list[Path]
    validation_shard: Path
    is_cold_start: bool
    histories: dict[str, TrainingHistory] = {}


def fit_in_workers(model: QModel, job: TrainingJob, job_directory: Path) -> dict[str, TrainingHistory]:
    """Run `fit_networks` on `model` in value.workers processes, and load the result into `model`.

    Every worker must be able to access the shards of `job` and `job_directory`, which this function creates.

    Raises:
        ChildProcessError: If a worker fails, or the workers write no result.
    """
    job_directory.mkdir()
    model.features.save(job_directory)
    model.save_weights(job_directory)
    all_fields = dict.fromkeys(TrainingJob.model_fields, True)
    job_json = job.model_dump_json(include={**all_fields, "settings": {"horizon_days", "value"}})
    write_text(job_directory / JOB_FILE, job_json)
    # TorchDistributor always listens on every interface, which only workers on other machines need.
    if job.settings.value.launcher == "spark" and not is_local_master(job.settings.spark):
        _launch_with_spark(job.settings, job_directory)
    else:
        _launch_with_torchrun(job.settings, job_directory)
    histories = _read_job(job_directory).histories
    if not histories:
        raise ChildProcessError("The training workers exited without a result, so nothing was published.")
    model.load_weights(job_directory)
    return histories


def run_worker(job_directory: Path) -> None:
    """Join the process group that torchrun's variables describe, and train the job in `job_directory`."""
    job = _read_job(job_directory)
    has_gpu = torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    rank = int(os.environ["RANK"])
    world_size = int(os.environ["WORLD_SIZE"])
    # Spark can restart a failed group, which must not read the addresses of the previous attempt.
    store = distributed.FileStore(str(job_directory / f"store-{os.environ['TORCHELASTIC_RUN_ID']}"), world_size)
    distributed.init_process_group(
        "nccl" if has_gpu else "gloo", store=store, rank=rank, world_size=world_size, timeout=COLLECTIVE_TIMEOUT
    )
    model = QModel(FeaturePipeline.load(job_directory), job.settings, job.delay_count)
    model.load_weights(job_directory)
    job.histories = fit_networks(model, job.training_shards, job.validation_shard, job.is_cold_start)
    distributed.barrier()
    if rank == 0:
        model.save_weights(job_directory)
        write_text(job_directory / JOB_FILE, job.model_dump_json())
    distributed.destroy_process_group()


def _read_job(job_directory: Path) -> TrainingJob:
    return TrainingJob.model_validate_json((job_directory / JOB_FILE).read_bytes())


def _launch_with_torchrun(settings: Settings, job_directory: Path) -> None:
    # The rendezvous uses a file, because torchrun's TCP store would listen on every interface.
    rendezvous = "--rdzv-backend=c10d --rdzv-conf=store_type=file --rdzv-endpoint=rendezvous --local-addr=127.0.0.1"
    _run_module(
        ["torch.distributed.run", f"--nproc-per-node={settings.value.workers}", *rendezvous.split(), "-m", __name__],
        settings,
        job_directory,
        OMP_NUM_THREADS=str(max(1, torch.get_num_threads() // settings.value.workers)),
        GLOO_SOCKET_IFNAME=LOOPBACK_INTERFACE,
        NCCL_SOCKET_IFNAME=LOOPBACK_INTERFACE,
        NCCL_NET="Socket",  # and not InfiniBand or a cloud's plugin, which open their own interfaces
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
    )


def _launch_with_spark(settings: Settings, job_directory: Path) -> None:
    require_spark(job_directory)
    _run_module(["ltv_tasks.value.training.spark_driver", str(settings.value.workers)], settings, job_directory)


def _run_module(arguments: list[str], settings: Settings, job_directory: Path, **environment: str) -> None:
    process = subprocess.run(
        [sys.executable, "-m", *arguments, job_directory],
        cwd=job_directory,
        env=os.environ | environment,
        input=settings.spark.model_dump_json(),
        capture_output=True,
        text=True,
    )
    if process.returncode:
        cause = strip_java_frames(process.stderr)[-MAX_ERROR_CHARACTERS:]
        raise ChildProcessError(f"A training worker failed, so nothing was published.\n{cause}")


if __name__ == "__main__":
    run_worker(Path(sys.argv[1]))
