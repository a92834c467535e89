"""The `features` of a /rank request, as the model reads them and as the decision log stores them."""

from contextlib import suppress

import pyarrow as pa

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.encoders import VectorEncoder
from ltv_ranker.request_batch import RequestReader
from ltv_ranker.request_values import normalize_categories, parse_vectors
from ltv_ranker.schemas import REQUESTS
from ltv_ranker.server.messages import FeatureValue
from ltv_ranker.value.model import ValueModel

type Features = dict[str, FeatureValue]


def read_features(features: Features, reader: RequestReader) -> Features:
    """Rename `features` as the columns of a landed file are, and drop those that are not features.

    Raises:
        InvalidInputError: If two names map to one feature, or a name is that of another field of the request.
    """
    names = (*REQUESTS.required, *features)
    try:
        indices = reader.map_columns(names)
    except InvalidInputError as error:
        raise InvalidInputError(f"`features` cannot be read: {error}") from None
    if reserved_names := [names[index] for name, index in indices.items() if name in REQUESTS.optional]:
        raise InvalidInputError(f"{reserved_names[0]!r} is not a feature, and does not belong in `features`.")
    return {
        name: _normalize_value(features[names[index]])
        for name, index in indices.items()
        if name not in REQUESTS.columns
    }


def conform_to_model(features: Features, model: ValueModel | None) -> Features:
    """Return `features` with null for each value whose shape contradicts `model`, and so the earlier logs."""
    if not model:
        return features
    state = model.scorer.features.encoding.state
    conformed = dict(features)
    for encoder in (*state.numbers, *state.categories):
        value = features.get(encoder.name)
        if isinstance(encoder, VectorEncoder) and value is not None:
            conformed[encoder.name] = _read_vector(value, len(encoder.mean))
        elif isinstance(value, list):
            conformed[encoder.name] = None
    return conformed


def _normalize_value(value: FeatureValue) -> FeatureValue:
    """Return None for an empty `value`, and the category that the loader stores for a list of tags."""
    if value in ("", []):
        return None
    is_tag_list = isinstance(value, list) and isinstance(value[0], str)
    return normalize_categories(pa.array([value]))[0].as_py() if is_tag_list else value


def _read_vector(value: FeatureValue, length: int) -> FeatureValue:
    if isinstance(value, str):
        with suppress(ValueError):
            value = parse_vectors(pa.array([value]))[0].as_py()
    return value if isinstance(value, list) and len(value) == length else None
