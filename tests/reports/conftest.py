import pytest
from support.released import extract_format_1

from ltv_tasks.infrastructure.workspace import Workspace


@pytest.fixture
def workspace(tmp_path):
    """Nine loaded days with their validation results, and two versions of each artifact. The value model is held."""
    return Workspace.open(extract_format_1(tmp_path) / "workspace")
