import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from ltv_tasks import Ranker


def run_ltv(home, *arguments):
    return subprocess.run(
        [Path(sys.executable).with_name("ltv"), *arguments, "--home", home], capture_output=True, text=True
    )


def test_a_csv_of_requests_is_ranked_as_the_library_ranks_it(promoted_home, tmp_path):
    requests = pd.read_parquet(promoted_home / "requests.parquet")[:60]
    requests.rename(columns=str.upper).to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    options = ["--out", tmp_path / "out.parquet", "--version", "v000001", "--explain"]
    assert run_ltv(promoted_home, "rank", tmp_path / "in.csv", *options).returncode == 0
    ranked = pd.read_parquet(tmp_path / "out.parquet")
    assert ranked.won.equals(ranked.outcome == "won")
    expected = Ranker.load(promoted_home).rank(pa.table(requests)).to_pandas()
    assert ranked.q.to_numpy() == pytest.approx(expected.q)
    assert ranked.won.equals(expected.won)


def test_a_second_run_skips_the_build_and_training(home_copy):
    process = run_ltv(home_copy, "run")
    assert process.returncode == 0
    assert "Nothing new to build" in process.stderr
    assert "Nothing new to train" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "Put your logs in"),
        (["build", "--from", "2025-01-02", "--to", "2025-01-01"], "is after the last"),
        (["explain-auction", "0" * 32], "has no decision log"),
        (["export", "tuples", "out.parquet"], "No tuples are built"),
    ],
)
def test_invalid_input_prints_its_cause_without_a_traceback(tmp_path, arguments, message):
    process = run_ltv(tmp_path, *arguments)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr
