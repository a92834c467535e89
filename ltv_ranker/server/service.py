"""The state of a running server, and its background threads, which poll the workspace, flush and erase decisions."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from ltv_ranker.artifacts.stores import open_artifact_store
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.decision_erasure import erase_logged_users, register_decision_directory
from ltv_ranker.server.decision_log import DecisionLogWriter
from ltv_ranker.server.messages import Health
from ltv_ranker.server.watcher import WorkspaceWatcher
from ltv_ranker.user_hashes import read_hashes
from ltv_ranker.workspace import RankerWorkspace

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
FLUSH_RETRY_SECONDS = 5
ERASURE_POLL_FACTOR = 30  # erasures are rare, so they are polled at this multiple of serving.poll_seconds


class RankingService:
    """Serves the champions of `workspace`, and logs its decisions to `decisions_directory` unless that is None.

    Raises:
        InvalidInputError: If `decisions_directory` is under landing/.
        OSError: If it is not writable.
    """

    def __init__(self, workspace: RankerWorkspace, decisions_directory: Path | None) -> None:
        self.decision_log: DecisionLogWriter | None = None
        if decisions_directory:
            workspace.require_outside_landing(decisions_directory)
            self.decision_log = DecisionLogWriter(decisions_directory.absolute())
            register_decision_directory(workspace, decisions_directory.absolute())
        self.watcher = WorkspaceWatcher(workspace)
        self._applied_erasures: set[str] = set()
        self._erasure_problem: str | None = None
        self._stop_event = threading.Event()

    def get_health(self) -> Health:
        """Return the versions in use and the current problems."""
        state = self.watcher.state
        problems = dict(state.problems)
        if log_problem := (self.decision_log and self.decision_log.problem) or self._erasure_problem:
            problems["decisions"] = log_problem
        return Health(
            status="degraded" if problems else "ok",
            problems=problems,
            mode=state.settings.ranking.mode,
            experiment=state.settings.experiment.name,
            versions=state.versions,
        )

    def apply_erasures(self) -> None:
        """Remove the users whom the pipeline erased, perhaps on another host, from this host's cache and decisions."""
        try:
            store = open_artifact_store(self.watcher.workspace, "value")
            user_hashes = store.read_erased_hashes()
        except InvalidInputError, OSError:
            return  # the watcher reports a store that is unreachable
        try:
            if user_hashes != self._applied_erasures:
                store.evict_outdated_versions()
                if self.decision_log and not user_hashes <= read_hashes(self.decision_log.directory.erased_users_path):
                    erase_logged_users(self.decision_log.directory.path, user_hashes)
        except OSError as error:
            self._erasure_problem = f"Erased users cannot be removed from this host: {error}"
        else:
            self._applied_erasures = user_hashes
            self._erasure_problem = None

    @contextmanager
    def run_background_threads(self) -> Iterator[None]:
        """Poll and flush while the block runs, and flush once more after it."""
        # Daemons, so that neither a model that is loading nor an erasure delays the shutdown.
        for arguments in (
            (self.watcher.poll, self._get_poll_seconds),
            (self.apply_erasures, lambda: ERASURE_POLL_FACTOR * self._get_poll_seconds()),
        ):
            threading.Thread(target=self._run_periodically, args=arguments, daemon=True).start()
        flush_thread = threading.Thread(
            target=self._run_periodically, args=(self._flush_decisions, self._get_flush_seconds)
        )
        flush_thread.start()
        try:
            yield
        finally:
            self._stop_event.set()
            flush_thread.join()
            self._flush_decisions()
            if self.decision_log and (count := self.decision_log.buffered_count + self.decision_log.dropped_count):
                log.error("%d impressions were not written. The next start recovers those in the journal.", count)

    def _flush_decisions(self) -> None:
        if self.decision_log:
            self.decision_log.flush()

    def _get_poll_seconds(self) -> float:
        return self.watcher.state.settings.serving.poll_seconds

    def _get_flush_seconds(self) -> float:
        flush_seconds = self.watcher.state.settings.serving.flush_seconds
        if self.decision_log and self.decision_log.problem:
            return min(flush_seconds, FLUSH_RETRY_SECONDS)
        return TICK_SECONDS if self.decision_log and self.decision_log.is_flush_due else flush_seconds

    def _run_periodically(self, task: Callable[[], None], get_interval_seconds: Callable[[], float]) -> None:
        """Run `task` until the service stops. The interval is read at every tick, because it may become shorter."""
        last_run_time = monotonic()
        while not self._stop_event.wait(min(get_interval_seconds(), TICK_SECONDS)):
            if monotonic() - last_run_time >= get_interval_seconds():
                try:
                    task()
                except Exception:  # the thread must survive any error
                    log.exception("A background task failed, and will run again.")
                last_run_time = monotonic()
