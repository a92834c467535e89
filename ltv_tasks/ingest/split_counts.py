"""Adding up the rows of `counts` that are parts of one count, because their report omits a dimension."""

# Two counts of impressions this close are more likely two versions of one count than two parts of it.
RESTATEMENT_RATIO = 0.9
# A later version has more impressions and no fewer successes. This share of keys that contradict that indicates parts.
MIN_INVERTED_SHARE = 0.05
# Floating-point addition depends on the order, and a batch's fingerprint must not.
SUMS_SQL = "sum(impressions order by impressions) as impressions, sum(successes order by successes) as successes"


def sum_all_rows(rows_sql: str) -> str:
    """Return a table expression with one row for each key of the counts `rows_sql`."""
    other_columns = "* exclude (_file, impressions, successes)"
    return f"(select {other_columns}, min(_file) as _file, {SUMS_SQL} from {rows_sql} group by all)"


def sum_split_rows(rows_sql: str) -> str:
    """Return a table expression for the counts `rows_sql`, in which the rows of one key in one file are added up.

    A file is left as it is if it may hold versions instead: if most of its repeated impressions are in copies or in
    rows of almost equal size, or if it repeats most of its counts, as a report that was exported again does.
    """
    keys_sql = f"""
        select _file, sum(impressions) as total, count(*) > 1 as is_repeated,
            min(impressions) >= {RESTATEMENT_RATIO} * max(impressions)
            or count(*) >= 2 * count(distinct (impressions, successes)) as is_copy,
            max_by(successes, (impressions, successes)) < max(successes) and not is_copy as is_inverted
        from {rows_sql} group by _file, item_id, timestamp, _slice
    """
    repeated_total = "sum(total) filter (is_repeated)"
    split_files = f"""
        select _file from ({keys_sql}) group by _file
        having sum(total * is_copy::int) filter (is_repeated) < {repeated_total} / 2
            and ({repeated_total} <= sum(total) / 2
                or count_if(is_inverted) >= {MIN_INVERTED_SHARE} * count_if(is_repeated))
    """
    return f"""(
        select * exclude (impressions, successes), {SUMS_SQL}
        from {rows_sql} where _file in ({split_files}) group by all
        union all by name
        from {rows_sql} where _file not in ({split_files})
    )"""
