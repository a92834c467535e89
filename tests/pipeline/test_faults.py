"""Fault injection: a run that fails at any step leaves the champions and the built days unchanged."""

import shutil
import subprocess

import pyarrow.parquet as pq
import pytest
from support.actions import load_range
from support.kills import run_until_killed
from support.programs import require_program
from support.reference import read_built_steps

from ltv_tasks import Ranker
from ltv_tasks.infrastructure.workspace import SCRATCH_LOCK_FILE, Workspace
from ltv_tasks.pipeline.build import build_marts
from ltv_tasks.pipeline.refresh import refresh_posteriors
from ltv_tasks.pipeline.run import run_pipeline
from ltv_tasks.pipeline.train import train_value_model
from ltv_tasks.registry.registry import ArtifactRegistry

# The tests share one workspace and run in order, so that it is built and trained as few times as possible.
pytestmark = pytest.mark.xdist_group("faults")


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A file system of 100 MB, or an ordinary directory if this user cannot mount one."""
    directory = tmp_path_factory.mktemp("faults")
    subprocess.run([require_program("mount"), "-t", "tmpfs", "-o", "size=100m", "tmpfs", directory], check=False)
    yield directory
    if directory.is_mount():
        subprocess.run(["umount", "--lazy", directory], check=True)


@pytest.fixture(scope="module")
def workspace(promoted_home, disk):
    """A copy of `promoted_home`, in which one more day has landed."""
    home = shutil.copytree(promoted_home, disk / "home", symlinks=True)
    shutil.copytree(home / "later", home / "landing", dirs_exist_ok=True)
    (home / "ltv.toml").write_text("horizon_days = 4\n[value]\nupdates = 100\n")
    return Workspace.open(home)


@pytest.fixture(scope="module")
def built_steps(promoted_home):
    return read_built_steps(Workspace.open(promoted_home), "tuples")


def get_champions(workspace):
    return [ArtifactRegistry(workspace, kind).open_champion().version for kind in ("value", "bandit")]


def assert_serving(workspace, built_steps):
    assert get_champions(workspace) == ["v000001", "v000001"]
    ranked = Ranker.load(workspace.home).rank(pq.read_table(workspace.home / "requests.parquet")[:6])
    assert sum(ranked["won"].to_pylist()) == 1
    assert built_steps.items() <= read_built_steps(workspace, "tuples").items()


def test_a_full_disk_leaves_the_champions_serving(disk, workspace, built_steps):
    if not disk.is_mount():
        pytest.skip("Mounting a small disk needs root on Linux.")
    filler_path = disk / "filler"
    for free_bytes in (0, 100_000, 1_500_000):
        filler_path.write_bytes(bytes(shutil.disk_usage(disk).free - free_bytes))
        try:
            with pytest.raises(Exception, match=r"(?i)no space left"):
                run_pipeline(workspace)
            assert_serving(workspace, built_steps)
        finally:
            filler_path.unlink()


def test_a_kill_in_any_step_leaves_the_champions_serving(workspace, built_steps):
    def kill_before(pattern, function, *arguments):
        assert run_until_killed(function, *arguments, pattern=pattern), pattern
        assert_serving(workspace, built_steps)

    for path in (workspace.home / "later").glob("*/*"):  # the full disk may have let them load
        (workspace.home / "landing" / path.parent.name / path.name).touch()
    kill_before(r"/data/", load_range, workspace.home)
    kill_before(r"/ledger.json$", load_range, workspace.home)
    kill_before(r"/data/current$", build_marts, workspace)
    build_marts(workspace)
    kill_before(r"/artifacts/value/v\d+$", train_value_model, workspace)
    kill_before(r"/value_gate/", train_value_model, workspace)
    version = train_value_model(workspace)  # it gates the version that the killed run published
    kill_before(r"/value/standing.json$", ArtifactRegistry(workspace, "value").promote_version, version)
    kill_before(r"/bandit_gate/", refresh_posteriors, workspace)


def test_the_next_run_recovers_and_removes_what_the_failed_runs_left(workspace, built_steps):
    run_pipeline(workspace)
    assert "v000001" not in get_champions(workspace)
    assert len(read_built_steps(workspace, "tuples")) > len(built_steps)
    assert not [path for path in (workspace.data_directory / "scratch").glob("*/*") if path.name != SCRATCH_LOCK_FILE]
