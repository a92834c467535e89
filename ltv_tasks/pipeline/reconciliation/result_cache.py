"""Small results that are kept between runs, so that a day with unchanged inputs is not computed again."""

import json
from collections.abc import Callable
from typing import Any

from ltv_ranker.files import compute_fingerprint, write_text
from ltv_tasks.infrastructure.workspace import Workspace

CACHE_FILE = "memo.json"


class ResultCache:
    """Named JSON values in `workspace`, each with the fingerprint of the inputs from which it was computed.

    Attributes:
        has_unsaved_changes: Whether a value was computed or removed since the cache was read or saved.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._path = workspace.data_directory / CACHE_FILE
        # By name, the pair of input fingerprint and value.
        self._entries: dict[str, list[Any]] = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self._used_names: set[str] = set()
        self.has_unsaved_changes = False

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def get_or_compute[Value](self, name: str, inputs: object, compute_value: Callable[[], Value]) -> Value:
        """Return the value of `name` if it was computed from `inputs`, and otherwise store `compute_value()`.

        A value from an earlier run has passed through JSON, so its tuples are lists.
        """
        input_fingerprint = compute_fingerprint(inputs)
        self.mark_used(name)
        if name not in self._entries or self._entries[name][0] != input_fingerprint:
            self._entries[name] = [input_fingerprint, compute_value()]
            self.has_unsaved_changes = True
        return self._entries[name][1]

    def mark_used(self, name: str) -> None:
        """Protect the entry `name` from `remove_unused_entries`."""
        self._used_names.add(name)

    def invalidate_entry(self, name: str) -> None:
        """Keep the entry `name`, but compute it again when it is next requested."""
        self._entries[name][0] = ""

    def remove_unused_entries(self) -> None:
        """Remove the entries that were neither requested nor marked since the cache was read."""
        self._entries = {name: entry for name, entry in self._entries.items() if name in self._used_names}
        self.has_unsaved_changes = True

    def save_changes(self) -> None:
        """Write the cache to the workspace, if it has changed."""
        if self.has_unsaved_changes:
            write_text(self._path, json.dumps(self._entries))
            self.has_unsaved_changes = False
