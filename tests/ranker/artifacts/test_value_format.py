import json

from ltv_ranker import Ranker
from ltv_ranker.artifacts.manifest import read_manifest


def test_alpha_comes_from_the_ranking_file_and_not_from_the_summary(home_copy):
    directory = home_copy / "artifacts" / "value" / "v000001"
    expected_alpha = json.loads((directory / "ranking.json").read_text())["alpha"]
    manifest = read_manifest(directory)
    manifest.summary["alpha"] = expected_alpha + 0.1
    (directory / "manifest.json").write_text(manifest.serialize())
    assert Ranker.load(home_copy).model.weights.alpha == expected_alpha
