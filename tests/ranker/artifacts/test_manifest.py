import json

import pytest
from pydantic import Field
from support.released import extract_format_1

from ltv_ranker.artifacts import manifest as manifest_module
from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.manifest import FORMAT_VERSION, DamagedArtifactError, Manifest
from ltv_ranker.errors import InvalidInputError


@pytest.fixture
def version_directory(tmp_path):
    return extract_format_1(tmp_path) / "workspace" / "artifacts" / "value" / "v000001"


def update_manifest(directory, changes):
    path = directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_new_field_does_not_invalidate_a_released_manifest(version_directory, monkeypatch):
    class ExtendedManifest(Manifest):
        region: str = Field("global", alias="region")

    monkeypatch.setattr(manifest_module, "Manifest", ExtendedManifest)
    manifest = Artifact.open(version_directory).manifest
    assert (manifest.version, manifest.region) == ("v000001", "global")


def test_a_newer_format_is_reported_as_such_and_not_as_damage(version_directory):
    update_manifest(version_directory, {"format": FORMAT_VERSION + 1})
    with pytest.raises(InvalidInputError, match=f"has format {FORMAT_VERSION + 1}.*Upgrade"):
        Artifact.open(version_directory)


@pytest.mark.parametrize("changes", [{"summary": {"alpha": 0.5}}, {"checksums": {}}, {"new_key": 1}, {"seal": ""}])
def test_an_edited_manifest_is_reported_as_damaged(version_directory, changes):
    update_manifest(version_directory, {})
    Artifact.open(version_directory)  # the layout of the JSON text is not sealed
    update_manifest(version_directory, changes)
    with pytest.raises(DamagedArtifactError, match=r"v000001 is damaged: manifest\.json"):
        Artifact.open(version_directory)
