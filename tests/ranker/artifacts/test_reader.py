import json

import pytest
from support.released import extract_format_1

from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.workspace import RankerWorkspace

EXPECTED_MESSAGE = r"standing\.json of the value artifacts is damaged"


@pytest.fixture
def reader(tmp_path):
    return RegistryReader(RankerWorkspace.open(extract_format_1(tmp_path) / "workspace"), "value")


@pytest.fixture
def state_path(reader):
    return reader.store.directory / "standing.json"


@pytest.mark.parametrize("key", ["line", "held", "history"])
def test_a_registry_state_with_a_missing_key_is_an_error(reader, state_path, key):
    document = json.loads(state_path.read_text())
    del document[key]
    state_path.write_text(json.dumps(document))
    with pytest.raises(InvalidInputError, match=EXPECTED_MESSAGE):
        reader.open_champion()


@pytest.mark.parametrize("byte_count", [0, 40])
def test_a_truncated_registry_state_is_an_error(reader, state_path, byte_count):
    state_path.write_bytes(state_path.read_bytes()[:byte_count])
    with pytest.raises(InvalidInputError, match=EXPECTED_MESSAGE):
        reader.open_champion()
