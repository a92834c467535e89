"""Printing a workspace's status and ranked auctions for a terminal."""

from collections import Counter
from typing import TYPE_CHECKING

from ltv_tasks.infrastructure.airflow.run_days import format_day_range

if TYPE_CHECKING:
    import pyarrow as pa

    from ltv_tasks.reports.status_model import ArtifactStatus, WorkspaceStatus

AUCTION_COLUMNS = ["user_id", "item_id", "bid", "ecvr", "q", "score", "won", "slot", "price"]


def print_status(status: WorkspaceStatus) -> None:
    """Print the headline of `status`, and a line for each table, each artifact, each problem and each action."""
    print(status.headline, end="\n\n")
    for table, partitions in status.days.items():
        if not partitions:
            continue
        day_range = format_day_range(min(partitions), max(partitions))
        state_counts = Counter(partition.state for partition in partitions.values())
        states = ", ".join(f"{count} {state}" for state, count in state_counts.items())
        row_count = sum(partition.row_count for partition in partitions.values())
        rejected_row_count = sum(partition.rejected_row_count for partition in partitions.values())
        print(f"{table:<12} {day_range}: {states}; {row_count:,} rows, {rejected_row_count:,} rejected")
    for table, partition in status.tables.items():
        print(f"{table:<12} {partition.row_count:,} rows, {partition.rejected_row_count:,} rejected")
    for kind, artifact in status.artifacts.items():
        print(f"{kind:<12} {_format_champion(artifact)}")
        if finding := artifact.summary.get("finding"):
            print(f"{'':<12} {finding}")
    if status.heavy_user_ids:
        print(f"\nTraining left out these very heavy users: {', '.join(map(repr, status.heavy_user_ids))}")
    if status.problems:
        print("\nNeeds attention")
    for problem in status.problems:
        print(f"  {problem.subject} is {problem.state}: {problem.reason}".replace("\n", "\n    "))
        for action in problem.actions:
            print(f"    > {action.label}: {action.command or 'use its button on the status page'}")


def print_auctions(ranked_candidates: pa.Table) -> None:
    """Print `ranked_candidates`, the output of `Ranker.rank`, by request and score, with the winners in bold."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*AUCTION_COLUMNS, box=None, title="Auctions ranked with the new champion", title_justify="left")
    sorted_candidates = ranked_candidates.sort_by([("request_id", "ascending"), ("score", "descending")])
    for row in sorted_candidates.select(AUCTION_COLUMNS).to_pylist():
        cells = (f"{value:.4f}" if isinstance(value, float) else str(value or "") for value in row.values())
        table.add_row(*cells, style="bold" if row["won"] else None)
    Console(width=100).print("", table)


def _format_champion(artifact: ArtifactStatus) -> str:
    if not artifact.champion:
        return "no champion"
    if not artifact.data_through:
        return f"champion {artifact.champion}"
    return f"champion {artifact.champion}, from data up to {artifact.data_through:%Y-%m-%d %H:%M %Z}"
