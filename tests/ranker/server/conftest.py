import shutil
from contextlib import ExitStack
from itertools import batched

import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient

from ltv_ranker.server.app import create_app
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.registry.registry import ArtifactRegistry

FEATURE_NAMES = ("user_segment", "user_loyalty", "context_surface")
CANDIDATES_PER_AUCTION = 6


class ServerDeployment:
    """A workspace with both champions, and the operations that an operator performs on it."""

    def __init__(self, home, exit_stack):
        self.home = home
        self._exit_stack = exit_stack
        self._base_settings = (home / "ltv.toml").read_text()
        self.write_settings()

    def write_settings(self, sections="", serving=""):
        text = f"{self._base_settings}\n{sections}\n[serving]\npoll_seconds = 0.05\n{serving}\n"
        (self.home / "ltv.toml").write_text(text)

    def create_client(self, **options):
        return TestClient(create_app(Workspace.open(self.home), **options), base_url="http://localhost")

    def start_server(self, **options):
        """Return a client whose server runs its background threads until the test ends."""
        return self._exit_stack.enter_context(self.create_client(**options))

    def open_registry(self, kind="value"):
        return ArtifactRegistry(Workspace.open(self.home), kind)

    def promote_copy(self, kind="value", is_damaged=False):
        """Promote a copy of v000001. A damaged copy has files that match their checksums, and cannot be parsed."""
        registry = self.open_registry(kind)
        source = registry.open_version("v000001")

        def write_files(directory):
            for name in source.manifest.checksums:
                (directory / name).write_bytes(b"junk" if is_damaged else (source.directory / name).read_bytes())

        metadata = {name: getattr(source.manifest, name) for name in ("data_through", "inputs", "settings", "summary")}
        version = registry.publish_version(write_files, **metadata).version
        results_directory = self.home / "reports" / "checks" / registry.gate_suite
        shutil.copy(results_directory / "v000001.json", results_directory / f"{version}.json")
        assert registry.promote_version(version).action == "promoted"
        return version


@pytest.fixture
def deployment(home_copy):
    with ExitStack() as exit_stack:
        yield ServerDeployment(home_copy, exit_stack)


@pytest.fixture(scope="session")
def request_table(promoted_home):
    """Sixty auctions, as Ranker.rank takes them."""
    table = pq.read_table(promoted_home / "requests.parquet")
    return table.slice(0, 60 * CANDIDATES_PER_AUCTION).drop_columns("timestamp")


@pytest.fixture
def auctions(request_table):
    """The same auctions as bodies of /rank."""
    return [
        {
            "user_id": rows[0]["user_id"],
            "features": {name: rows[0][name] for name in FEATURE_NAMES},
            "candidates": [{name: row[name] for name in ("item_id", "bid", "ecvr")} for row in rows],
        }
        for rows in batched(request_table.to_pylist(), CANDIDATES_PER_AUCTION, strict=True)
    ]
