"""Landing a generated log, and training a ranker on it."""

import shutil

from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.pipeline.run import load_and_build
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry
from support.logs import land_file, write_settings


def land_log(home, impressions, conversions=None):
    impressions = impressions.assign(impression_id=impressions.index.astype(str))
    land_file(home, "impressions/all.parquet", impressions)
    if conversions is not None:
        land_file(home, "conversions/all.parquet", conversions.assign(impression_id=conversions.index.astype(str)))


def train_ranker(home, settings):
    shutil.rmtree(home / "artifacts", ignore_errors=True)
    shutil.rmtree(home / "reports" / "value", ignore_errors=True)
    write_settings(home, settings)
    workspace = Workspace.open(home)
    load_and_build(workspace)
    ArtifactRegistry(workspace, "value").promote_version(train_value_model(workspace))
    return Ranker.load(home)
