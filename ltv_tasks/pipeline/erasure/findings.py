"""What an erasure found and removed."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class ErasureFindings:
    """The findings of one erasure, to which each step adds. They contain no id, so they can be logged.

    Attributes:
        row_counts: The number of removed rows, by where they were.
        matched_hashes: The hashes of the users whose rows were removed.
        errors: A message for each place that may still contain the users.
    """

    row_counts: Counter[str] = field(default_factory=Counter)
    matched_hashes: set[str] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)

    def add_rows(self, location: str, row_counts_by_hash: Counter[str]) -> None:
        """Add the rows that were removed from `location`."""
        self.row_counts[location] += row_counts_by_hash.total()
        self.matched_hashes.update(row_counts_by_hash)

    def describe_removed_rows(self) -> str:
        """Return a sentence with the number of rows that were removed from each place."""
        counts = [f"{row_count:,} from {location}" for location, row_count in self.row_counts.items() if row_count]
        return f"Removed rows: {', '.join(counts) or 'none'}."
