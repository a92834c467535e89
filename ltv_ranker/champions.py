"""Loading the promoted artifacts that a ranker uses."""

from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_ranker.recall.posteriors import Posteriors
from ltv_ranker.settings import RankerSettings
from ltv_ranker.value.model import ValueModel
from ltv_ranker.workspace import RankerWorkspace


def describe_billing_mismatch(model: ValueModel | None, settings: RankerSettings) -> str | None:
    """Return an error message if the α of `model` was calibrated for another billed event than `settings.billing`."""
    if not model or model.weights.billing in (None, settings.billing):
        return None
    return (
        f'billing is "{settings.billing}", but value model {model.version} was calibrated on bids per '
        f'{model.weights.billing}, so its α is in the wrong unit. Set billing = "{model.weights.billing}" in ltv.toml, '
        "or train a new model with `ltv run`."
    )


def load_value_model(workspace: RankerWorkspace, version: str | None = None) -> ValueModel | None:
    """Load the value model of `workspace`, or return None if none is promoted or ranking.mode is "off".

    Args:
        version: A stored version to load instead, which need not have been promoted.

    Raises:
        InvalidInputError: If the model is damaged, or `version` does not exist or cannot rank.
    """
    is_off = workspace.settings.ranking.mode == "off"
    if version is None:
        return None if is_off else ValueModel.load(workspace)
    if is_off:
        raise InvalidInputError(f'Version {version!r} cannot be used, because ranking.mode is "off" in ltv.toml.')
    artifact = RegistryReader(workspace, "value").open_version(version)
    if "alpha" not in artifact.manifest.summary:
        raise InvalidInputError(
            f"Value version {version} cannot rank, because its α was not calibrated. See its report."
        )
    return ValueModel.from_artifact(artifact)


def load_posteriors(workspace: RankerWorkspace) -> Posteriors | None:
    """Load the bandit champion of `workspace`, or return None if none is promoted."""
    champion = RegistryReader(workspace, "bandit").open_champion()
    return Posteriors.load(champion) if champion else None


def load_bidders(workspace: RankerWorkspace) -> BidderCatalog | None:
    """Load only the bidders of the value champion of `workspace`, or return None if none is promoted."""
    champion = RegistryReader(workspace, "value").open_champion()
    return BidderCatalog.load(champion) if champion else None
