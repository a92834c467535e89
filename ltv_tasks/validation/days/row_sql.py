"""SQL fragments by which checks sample rows, tell refunds and visitors apart, and link outcomes to impressions."""

from ltv_tasks.ingest.batches import Batch, BatchStore

SAMPLE_HASH_MODULUS = 1_000_003
# An anonymous impression is a visitor of its own, together with the others on its page.
VISITOR_COLUMNS = ("user_id", "request_id", "impression_id")


def build_sample_condition(row_count: int, sample_size: int, key_sql: str = "impression_id") -> str:
    """Return an SQL condition that selects about `sample_size` of `row_count` rows, by their hash of `key_sql`."""
    threshold = SAMPLE_HASH_MODULUS * sample_size // max(row_count, 1)
    return f"hash({key_sql}) % {SAMPLE_HASH_MODULUS} < {threshold}"


def build_refund_condition(batch: Batch) -> str:
    """Return an SQL condition that selects the refunds of `batch`. Only conversions have any."""
    return "coalesce(value < 0, false)" if "value" in batch.value_counts else "false"


def build_visitor_hash(batch: Batch) -> str:
    """Return SQL for the hash of the visitor of each impression of `batch`."""
    return f"hash(coalesce({', '.join(column for column in VISITOR_COLUMNS if column in batch.value_counts)}))"


def select_links(batches: BatchStore, outcomes: Batch) -> str:
    """Return a query for the `link` and the `value` of each of the conversions or clicks `outcomes`, except refunds.

    The link is the hash of the impression_id, or else of the user_id and item_id.
    """
    impression_id, user_id, item_id, value = (
        column if column in outcomes.value_counts else "null"
        for column in ("impression_id", "user_id", "item_id", "value")
    )
    return (
        f"select if({impression_id} is null, hash({user_id}, {item_id}), hash({impression_id})) as link, "
        f"{value}::double as value from {batches.scan_rows(outcomes)} "
        f"where coalesce({impression_id}, {user_id}) is not null and not {build_refund_condition(outcomes)}"
    )


def build_link_condition(impressions_sql: str) -> str:
    """Return an SQL condition on the rows of `select_links` that they match one of the rows `impressions_sql`."""
    return f"link in (select unnest([hash(impression_id), hash(user_id, item_id)]) from {impressions_sql})"
