"""Training in two processes."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from support.logs import write_settings
from support.programs import require_program, wait_until

from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.value.training import workers

SETTINGS_TEMPLATE = """horizon_days = 4
value = {{ updates = {updates}, held_out = 0.4, workers = 2, launcher = "{launcher}" }}
spark.master = "local-cluster[2,1,1024]"
"""


@pytest.mark.parametrize("launcher", ["torchrun", pytest.param("spark", marks=pytest.mark.slow)])
def test_two_workers_learn_the_same_q_as_one(home_copy, launcher, monkeypatch):
    if launcher == "spark":
        require_program("java")
        monkeypatch.setattr(workers, "is_local_master", lambda _: False)  # the local cluster stands for a remote one
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", workers.LOOPBACK_INTERFACE)
    requests = pq.read_table(home_copy / "requests.parquet")
    single_worker_q = Ranker.load(home_copy).rank(requests)["q"].to_numpy()
    shutil.rmtree(home_copy / "artifacts")
    write_settings(home_copy, SETTINGS_TEMPLATE.format(updates=400, launcher=launcher))
    workspace = Workspace.open(home_copy)
    ArtifactRegistry(workspace, "value").promote_version(train_value_model(workspace))
    two_worker_q = Ranker.load(home_copy).rank(requests)["q"].to_numpy()
    assert two_worker_q.mean() == pytest.approx(single_worker_q.mean(), rel=0.05)
    assert np.corrcoef(two_worker_q, single_worker_q)[0, 1] > 0.9


def test_local_workers_listen_on_loopback_and_a_killed_one_fails_the_training(home_copy):
    write_settings(home_copy, SETTINGS_TEMPLATE.format(updates=50_000, launcher="spark"))
    workspace = Workspace.open(home_copy)

    def find_connected_worker():
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if child.environ().get("RANK") == "1" and any(socket.raddr for socket in child.net_connections()):
                    processes = [child.parent(), *child.parent().children()]
                    addresses = {socket.laddr.ip for process in processes for socket in process.net_connections()}
                    assert addresses == {"127.0.0.1"}
                    assert child.environ()["NCCL_SOCKET_IFNAME"] == child.environ()["GLOO_SOCKET_IFNAME"]
                    return child
        return None

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train_value_model, workspace)
        wait_until(lambda: training.done() or find_connected_worker()).kill()
        with pytest.raises(ChildProcessError, match="nothing was published"):
            training.result()
    assert ArtifactRegistry(workspace, "value").list_versions() == ["v000001"]
