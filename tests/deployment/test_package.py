"""Both distributions, installed by pip in an empty environment and run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pyarrow.parquet as pq
import pytest
from support.programs import find_free_ports, wait_until
from support.released import extract_format_1

from ltv_tasks import Ranker

ROOT = Path(__file__).parents[2]
PIPELINE_LIBRARIES = ["airflow", "dbt", "duckdb", "great_expectations", "ltv_tasks", "pandas", "torch"]
RANKING_SCRIPT = """
import importlib.util, sys
import pyarrow.parquet as pq
from ltv_ranker import Ranker

ranked = Ranker.load("workspace", seed=0).rank(pq.read_table("workspace/requests.parquet"))
pq.write_table(ranked, "ranked.parquet")
print([name for name in sys.argv[1:] if importlib.util.find_spec(name)])
"""


class VirtualEnvironment:
    def __init__(self, directory):
        self.directory = directory
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([sys.executable, "-m", "venv", directory / "venv"], check=True)

    def start_program(self, program, *arguments, **options):
        command = [self.directory / "venv" / "bin" / program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.directory, env=self.variables, text=True, **options)

    def run_program(self, program, *arguments):
        process = self.start_program(program, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        stdout, stderr = process.communicate()
        assert process.returncode == 0, stdout[-2000:] + stderr[-4000:]
        return stdout


@pytest.fixture
def environment(tmp_path):
    yield VirtualEnvironment(tmp_path)
    subprocess.run(["rm", "-rf", tmp_path / "venv"], check=True)  # pytest would keep its gigabytes


def assert_demo_promotes_both_artifacts(environment):
    environment.run_program("pip", "check")
    output = environment.run_program("ltv", "demo", "--home", "demo", "--users", "1500", "--days", "25")
    assert output.count("champion v000001") == 2


@pytest.mark.package
def test_the_wheel_runs_the_demo(environment):
    environment.run_program("pip", "wheel", "--no-deps", ROOT)
    [wheel] = environment.directory.glob("*.whl")
    environment.run_program("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel)
    assert_demo_promotes_both_artifacts(environment)


@pytest.mark.slow
def test_a_git_url_runs_the_demo_without_constraints(environment):
    environment.run_program("pip", "install", "--no-compile", f"git+{ROOT.as_uri()}")
    assert_demo_promotes_both_artifacts(environment)


@pytest.mark.package
def test_the_ranker_alone_ranks_and_serves_as_the_main_package_does(environment):
    home = extract_format_1(environment.directory) / "workspace"
    expected = Ranker.load(home, seed=0).rank(pq.read_table(home / "requests.parquet")).to_pandas()
    install = ["pip", "install", "--constraint", ROOT / "constraints.txt"]

    environment.run_program(*install, ROOT / "ltv_ranker")
    assert environment.run_program("python", "-c", RANKING_SCRIPT, *PIPELINE_LIBRARIES).strip() == "[]"
    pd.testing.assert_frame_equal(pd.read_parquet(environment.directory / "ranked.parquet"), expected)

    environment.run_program(*install, f"{ROOT / 'ltv_ranker'}[server]")
    auction = expected[expected.request_id == expected.request_id[0]]
    request = {
        "user_id": auction.user_id[0],
        "features": auction.filter(regex="^(user_(?!id)|context_)").to_dict("records")[0],
        "candidates": auction[["item_id", "bid", "ecvr"]].to_dict("records"),
    }
    [port] = find_free_ports(1)

    def post_auction():
        try:
            return httpx.post(f"http://127.0.0.1:{port}/rank", json=request, trust_env=False).json()
        except httpx.TransportError:
            return None

    with environment.start_program("ltv-ranker", "serve", "--home", home, "--port", port) as server:
        try:
            reply = wait_until(post_auction)
        finally:
            server.terminate()
    [winner] = auction[auction.won].itertuples()
    assert reply["auction"] == "value"
    assert reply["winners"][0]["item_id"] == winner.item_id
    assert reply["winners"][0]["price"] == pytest.approx(winner.price, rel=1e-5)
