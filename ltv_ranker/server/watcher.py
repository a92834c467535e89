"""Hot reloading of ltv.toml and the champions. If a load fails, the server keeps a state that can rank."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import monotonic

from ltv_ranker.artifacts.manifest import ArtifactKind
from ltv_ranker.artifacts.reader import RegistryReader
from ltv_ranker.artifacts.registry_state import STATE_FILE
from ltv_ranker.champions import describe_billing_mismatch, load_bidders, load_posteriors, load_value_model
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.features.bidder_catalog import BidderCatalog
from ltv_ranker.files import get_file_stamp
from ltv_ranker.ranker import Ranker
from ltv_ranker.recall.posteriors import Posteriors
from ltv_ranker.settings import SETTINGS_FILE, RankerSettings, require_settings_file
from ltv_ranker.value.model import ValueModel
from ltv_ranker.workspace import RankerWorkspace

log = logging.getLogger(__name__)

LOAD_RETRY_SECONDS = 30  # a transient error, such as a lack of memory, ends without a new change token


@dataclass(frozen=True)
class ServingState:
    """The settings and artifacts that answer a request. It is replaced atomically, so no request sees half a change.

    Attributes:
        problems: The error message of each component that has one: settings, value, bidders or bandit.
        bidders: The items' bidders, which the plain auction needs too.
    """

    settings: RankerSettings
    model: ValueModel | None
    posteriors: Posteriors | None
    problems: dict[str, str] = field(default_factory=dict)
    bidders: BidderCatalog | None = None

    @cached_property
    def ranker(self) -> Ranker:
        """The ranker with the value model, or `plain_ranker` if none is loaded."""
        return Ranker(self.settings, self.model, self.posteriors) if self.model else self.plain_ranker

    @cached_property
    def plain_ranker(self) -> Ranker:
        """The ranker of the plain auction, with ranking.mode "off"."""
        ranking = self.settings.ranking.model_copy(update={"mode": "off"})
        return Ranker(
            self.settings.model_copy(update={"ranking": ranking}), None, self.posteriors, bidders=self.bidders
        )

    @property
    def versions(self) -> dict[str, str | None]:
        """The version in use of each artifact kind."""
        return {
            "value": self.model.version if self.model else None,
            "bandit": self.posteriors.version if self.posteriors else None,
        }


class ArtifactLoader[Loaded: (ValueModel, Posteriors, BidderCatalog)]:
    """Keeps the champion of `kind` in memory, as the function `load` returns it.

    Attributes:
        loaded: The result of the last successful load, unless that version was rolled back.
        problem: The error message of the last load, or None if it succeeded.
    """

    def __init__(self, kind: ArtifactKind, load: Callable[[RankerWorkspace], Loaded | None]) -> None:
        self.loaded: Loaded | None = None
        self.problem: str | None = None
        self._kind: ArtifactKind = kind
        self._load: Callable[[RankerWorkspace], Loaded | None] = load
        self._change_token: object = None
        self._last_attempt_time = 0.0

    def reload_if_changed(self, workspace: RankerWorkspace, *setting_values: object) -> None:
        """Load again if the registry of `workspace` or any of `setting_values` has changed, or a retry is due."""
        registry = RegistryReader(workspace, self._kind)
        try:
            change_token = (setting_values, registry.store.get_change_token())
        except (InvalidInputError, OSError) as error:  # the bucket is unreachable
            self.problem = str(error)
            self._change_token = None
            return
        is_retry_due = bool(self.problem) and monotonic() > self._last_attempt_time + LOAD_RETRY_SECONDS
        if change_token == self._change_token and not is_retry_due:
            return
        try:
            loaded = self._load(workspace)
            if self.loaded and not loaded:  # no action of the pipeline removes the last champion
                raise InvalidInputError(
                    f"{STATE_FILE} of the {self._kind} artifacts is missing or names no champion, so "
                    f"{self.loaded.version} stays in use. Check storage.artifacts, or run `ltv repair {self._kind}`."
                )
            self.loaded = loaded
            self.problem = None
        except Exception as error:  # each library that reads an artifact has its own exception types
            self.problem = _describe_error(error)
            with suppress(InvalidInputError, OSError, ValueError):
                champion_stack = registry.read_state().champion_stack
                # A version that was rolled back must not serve as the fallback.
                if self.loaded and champion_stack and self.loaded.version not in champion_stack:
                    self.loaded = None
        self._change_token = change_token
        self._last_attempt_time = monotonic()

    def unload(self) -> None:
        """Release the artifact, until the next `reload_if_changed`."""
        self.loaded = None
        self.problem = None
        self._change_token = None


class WorkspaceWatcher:
    """Keeps `state` equal to the settings and the champions of `workspace`. The constructor polls once."""

    def __init__(self, workspace: RankerWorkspace) -> None:
        self.workspace = workspace
        workspace.record_settings_in_use()
        self._value_loader = ArtifactLoader("value", load_value_model)
        self._bidder_loader = ArtifactLoader("value", load_bidders)  # for ranking.mode "off", which loads no model
        self._bandit_loader = ArtifactLoader("bandit", load_posteriors)
        self._settings_problem: str | None = None
        self._polled_settings_stamp: object = None
        self._loaded_settings_stamp: object = None
        self.state = ServingState(workspace.settings, None, None)
        self.poll()

    def poll(self) -> None:
        """Reload whatever has changed, and replace `state` if the result differs."""
        self._reload_settings()
        settings = self.workspace.settings
        is_off = settings.ranking.mode == "off"
        pinned_version = settings.experiment.version if settings.experiment.name else None
        if is_off:
            self._value_loader.unload()
            self._bidder_loader.reload_if_changed(self.workspace)
        else:
            self._bidder_loader.unload()
            self._value_loader.reload_if_changed(self.workspace, pinned_version)
        self._bandit_loader.reload_if_changed(self.workspace)
        model = self._value_loader.loaded
        posteriors = self._bandit_loader.loaded
        bidders = model.bidders if model else self._bidder_loader.loaded
        if not bidders and self._bidder_loader.problem:  # prices must not change because a champion is damaged
            bidders = self.state.bidders
        problems = self._collect_problems(is_off)
        has_same_artifacts = (
            model is self.state.model and posteriors is self.state.posteriors and bidders is self.state.bidders
        )
        if has_same_artifacts and settings == self.state.settings and problems == self.state.problems:
            return
        self.state = ServingState(settings, model, posteriors, problems, bidders)
        value_version, bandit_version = (version or "none" for version in self.state.versions.values())
        log.info("Mode %s, value model %s, posteriors %s.", settings.ranking.mode, value_version, bandit_version)
        for problem in problems.values():
            log.warning("%s", problem)

    def _collect_problems(self, is_off: bool) -> dict[str, str]:
        billing_mismatch = describe_billing_mismatch(self._value_loader.loaded, self.workspace.settings)
        value_problem = self._value_loader.problem or billing_mismatch
        if not (value_problem or is_off or self._value_loader.loaded):
            value_problem = "No value model is promoted yet. Run `ltv run`."
        problems = {
            "settings": self._settings_problem,
            "value": value_problem,
            "bidders": self._bidder_loader.problem,
            "bandit": self._bandit_loader.problem,
        }
        return {component: problem for component, problem in problems.items() if problem}

    def _reload_settings(self) -> None:
        """Apply an edit once the file is unchanged for one poll, because a half-written file is often valid TOML."""
        path = self.workspace.home / SETTINGS_FILE
        stamp = get_file_stamp(path)
        is_stable = stamp == self._polled_settings_stamp
        self._polled_settings_stamp = stamp
        if not is_stable or (stamp == self._loaded_settings_stamp and not self._settings_problem):
            return
        try:
            settings = self.workspace.settings_class.read_file(path)
            if settings != self.workspace.settings:
                require_settings_file(path)
        except (InvalidInputError, OSError) as error:
            self._settings_problem = f"The previous settings remain in effect. {error}"
            return
        if get_file_stamp(path) == stamp:
            self.workspace = replace(self.workspace, settings=settings)
            self.workspace.record_settings_in_use()
            self._loaded_settings_stamp = stamp
            self._settings_problem = None


def _describe_error(error: Exception) -> str:
    if isinstance(error, InvalidInputError):
        return str(error)
    return f"The artifact cannot be loaded. {type(error).__name__}: {error}"
