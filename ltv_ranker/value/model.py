"""The promoted value model, as the ranker uses it."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from ltv_ranker.artifacts.artifact import Artifact
from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.artifacts.value_format import RankingWeights, read_ranking_weights
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_ranker.features.user_states import UserStateStore
from ltv_ranker.request_batch import RequestBatch
from ltv_ranker.value.scorer import QScorer
from ltv_ranker.workspace import RankerWorkspace

ENCODING_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class ValueModel:
    """One `version` of the value model: its ranking `weights`, the network in `scorer`, and the `user_states`."""

    version: str
    weights: RankingWeights
    scorer: QScorer
    user_states: UserStateStore

    @classmethod
    def load(cls, workspace: RankerWorkspace) -> Self | None:
        """Load the champion of `workspace`, or the version that experiment.version pins. None if none is promoted.

        Raises:
            InvalidInputError: If a version is damaged, or experiment.version was never promoted.
        """
        registry = RegistryReader(workspace, "value")
        champion = registry.open_champion()
        if not champion:
            return None
        artifact = champion
        state = registry.read_state()
        experiment = workspace.settings.experiment
        # A rollback overrides the experiment, because it means that someone has found a defect.
        if experiment.name and experiment.version and not state.is_held:
            if not state.has_event("promoted", experiment.version):
                raise InvalidInputError(f"experiment.version names {experiment.version!r}, which was never promoted.")
            artifact = registry.open_version(experiment.version)
        return cls.from_artifact(artifact, champion)

    @classmethod
    def from_artifact(cls, artifact: Artifact, champion: Artifact | None = None) -> Self:
        """Load the version `artifact`, with the users' histories of `champion` if it is given and they fit."""
        champion = champion or artifact
        weights = read_ranking_weights(artifact)
        scorer = QScorer.load(artifact.directory, weights.uses_advantage)
        # An experiment pins the weights, but the users' histories must stay current.
        has_compatible_histories = _get_history_settings(champion) == _get_history_settings(artifact)
        history_source = champion if has_compatible_histories else artifact
        user_states = UserStateStore(history_source.directory, scorer.features)
        return cls(artifact.version, weights, scorer, user_states)

    @property
    def bidders(self) -> BidderCatalog:
        """The bidders of the items, as of this version's training."""
        return self.scorer.features.bidders

    def compute_q(self, requests: RequestBatch) -> np.ndarray:
        """Return Q and its immediate part, with shape [2, row], for the candidates in `requests`.

        Raises:
            InvalidInputError: If a feature is absent or has the wrong type, or a Q is not finite.
        """
        if missing_names := [name for name in self.scorer.features.encoding.required if name not in requests.columns]:
            raise InvalidInputError(
                f"The requests lack {', '.join(missing_names)}, on which model {self.version} was trained. "
                "Add each column, with null where the value is not known."
            )
        timestamps = requests.timestamps
        scores = np.empty((2, len(requests)))
        auction_index = requests.auction_index
        # A batch ends between two auctions, since the eCVRs of an auction are pooled.
        starts = auction_index.searchsorted(auction_index[::ENCODING_BATCH_ROWS]).tolist()
        for start, end in pairwise(dict.fromkeys([*starts, len(requests)])):
            rows = slice(start, end)
            columns = requests.columns
            if len(requests) > ENCODING_BATCH_ROWS:
                columns = {name: column[rows] for name, column in columns.items()}
            encoded = self.user_states.encode(columns, timestamps[rows])
            scores[:, rows] = self.scorer.compute_q(encoded, auction_index[rows] - auction_index[start])
        is_finite = np.isfinite(scores[0])
        if np.count_nonzero(is_finite) < len(is_finite):
            raise requests.create_row_error(int(is_finite.argmin()), f"model {self.version} gives it no finite Q")
        return scores


def _get_history_settings(artifact: Artifact) -> tuple[object, ...]:
    """Return the settings on which the stored user states of `artifact` depend."""
    settings = artifact.manifest.settings
    return settings["horizon_days"], settings["history_lag_days"], settings["value"]["history_events"]
