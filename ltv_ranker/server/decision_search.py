"""Finding one auction in the decision logs, whether it is still in a journal or already in a Parquet file."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.server.decision_directory import DecisionDirectory
from ltv_ranker.server.decision_erasure import find_decision_directories
from ltv_ranker.server.decision_journal import read_journal
from ltv_ranker.server.decision_rows import EXPLANATIONS_SCHEMA, PAGE_SCHEMA, build_explanations_table
from ltv_ranker.server.messages import CandidateExplanation
from ltv_ranker.user_hashes import read_hashes
from ltv_ranker.workspace import RankerWorkspace

ID_PATTERN = re.compile(r"([0-9a-f]{32})(-\d{3})?")  # a request_id, or an impression_id, which adds the slot


class AuctionNotFoundError(InvalidInputError):
    """No decision log has the candidates of the requested auction."""


@dataclass(frozen=True)
class LoggedAuction:
    """The auction `request_id`, as a server decided it at `timestamp`. Its `candidates` are in the request's order."""

    request_id: str
    timestamp: datetime
    model_version: str | None
    experiment_group: str | None
    candidates: list[CandidateExplanation]


def find_logged_auction(workspace: RankerWorkspace, request_id: str, directory: Path | None = None) -> LoggedAuction:
    """Return the auction with `request_id`, which may also be the impression_id of one of its winners.

    Args:
        directory: The decision log to search. By default, those that the servers of `workspace` write on this host,
            and that of each directory in tables.impressions.path.

    Raises:
        AuctionNotFoundError: If `request_id` is malformed, or no log has that auction's candidates.
    """
    if not (match := ID_PATTERN.fullmatch(request_id.strip())):
        raise AuctionNotFoundError(
            f"{request_id!r} is not a request_id or an impression_id of the server, which has 32 hexadecimal digits."
        )
    directories = [directory] if directory else _list_decision_directories(workspace)
    if not directories:
        raise AuctionNotFoundError("This workspace has no decision log. Start `ltv serve` with --decisions DIR.")
    for path in directories:
        if explanations := _read_explanations(DecisionDirectory(path), match[1]):
            rows = explanations.to_pylist()
            page_values = {name: rows[0][name] for name in PAGE_SCHEMA.names}
            return LoggedAuction(**page_values, candidates=list(map(CandidateExplanation.model_validate, rows)))
    raise AuctionNotFoundError(
        f"Request {match[1]} is not explained in {', '.join(map(str, directories))}. An auction is not logged if it "
        "has no winner, is outside the sample of serving.logged_auctions, or is that of an erased user."
    )


def _list_decision_directories(workspace: RankerWorkspace) -> list[Path]:
    locations = workspace.settings.tables.impressions.path or []
    locations = [locations] if isinstance(locations, str) else locations
    parents = {(workspace.home / Path(location).expanduser()).resolve().parent for location in locations}
    loaded_directories = {parent for parent in parents if (parent / "explanations").is_dir()}
    return sorted(loaded_directories.union(find_decision_directories(workspace, [])))


def _read_explanations(decisions: DecisionDirectory, request_id: str) -> pa.Table | None:
    """Search the journals first, since a concurrent flush moves rows from them to the files."""
    for path in decisions.list_journals():
        with suppress(FileNotFoundError):  # it was just committed
            for entry in read_journal(path, request_id.encode()):
                if entry.impressions[0]["request_id"] == request_id:
                    is_erased = entry.user_hash in read_hashes(decisions.excluded_users_path)
                    return None if is_erased else build_explanations_table([entry])
    files = ds.dataset(decisions.list_table_files("explanations"), EXPLANATIONS_SCHEMA, "parquet")
    return files.to_table(filter=pc.field("request_id") == request_id)
