"""The commands of docs/retail-logs.md, run as they are written against a real Postgres."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from support.postgres import PASSWORD, run_postgres

PAGE = (Path(__file__).parents[1] / "docs" / "retail-logs.md").read_text(encoding="utf-8")
DOCUMENTED_URL = "postgresql://ltv@localhost/shop"
DOCUMENTED_DIRECTORY = "/home/you/shop"


def read_code_blocks(language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.mark.slow
def test_the_tutorial_reaches_a_promoted_model(tmp_path):
    with run_postgres() as secret_url:
        url = secret_url.replace(f":{PASSWORD}", "")
        environment = os.environ | {
            "PGPASSWORD": PASSWORD,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        environment.pop("LTV_HOME", None)
        process = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", read_code_blocks("sh").replace(DOCUMENTED_URL, url)],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert process.returncode == 0, process.stdout
        orders = pd.read_sql("select * from orders", secret_url)
    assert set(read_code_blocks("text").splitlines()) - set(process.stdout.splitlines()) == set(), process.stdout
    home = tmp_path / "workspace"
    documented_settings = (
        read_code_blocks("toml").replace(DOCUMENTED_URL, url).replace(DOCUMENTED_DIRECTORY, str(tmp_path))
    )
    assert tomllib.loads((home / "ltv.toml").read_text()) == tomllib.loads(documented_settings)

    events = pd.read_parquet(tmp_path / "events", columns=["event_type", "impression_id", "customer_id"]).dropna()
    steps = duckdb.read_parquet([f"{home}/data/current/{mart}/*.parquet" for mart in ("tuples", "open_steps")]).df()
    assert set(steps.impression_id) == set(events.impression_id[events.event_type == "view"])
    assert set(steps.impression_id[steps.clicked]) == set(events.impression_id[events.event_type == "click"])
    assert set(steps.slot) == {1, 2, 3, 4}
    # Only the few orders that follow their view by more than the attribution window are missing.
    customer_orders = orders.dropna(subset="customer_id")
    assert customer_orders.amount.clip(upper=0).sum() < -0.05 * customer_orders.amount.sum()
    assert steps.conversion_value.sum() == pytest.approx(customer_orders.amount.sum(), rel=0.02)

    ranked = pd.read_parquet(tmp_path / "ranked.parquet")
    assert list(ranked.won) == [False, True, False]
    assert ranked.q.notna().all()
