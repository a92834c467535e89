"""Erasing users from the stored versions of the value model, and from the results of their gates."""

from collections import Counter
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

from ltv_ranker.artifacts.artifact import rewrite_file
from ltv_ranker.errors import InvalidInputError
from ltv_ranker.files import write_text
from ltv_ranker.user_hashes import hash_user_id
from ltv_tasks.pipeline.erasure.findings import ErasureFindings
from ltv_tasks.registry.registry import ArtifactRegistry
from ltv_tasks.registry.validation_results import ValidationResult


def erase_from_versions(registry: ArtifactRegistry, user_hashes: set[str], findings: ErasureFindings) -> None:
    """Erase `user_hashes` from the versions and gate results of `registry`, and delete an unpublished version."""
    registry.remove_unpublished_version()
    for path in (registry.workspace.reports_directory / "checks" / registry.gate_suite).glob("*.json"):
        findings.add_rows("gate results", _erase_from_samples(path, user_hashes))
    for version in registry.list_versions():
        # Until the upload, another reader of the cache would replace the rewritten files with those in the bucket.
        with registry.workspace.get_lock("artifact-cache"):
            _erase_from_version(registry, version, user_hashes, findings)
    try:
        registry.store.remove_old_object_versions()
    except PermissionError as error:
        findings.errors.append(f"The bucket's noncurrent object versions may still contain the users. {error}")


def _erase_from_version(
    registry: ArtifactRegistry, version: str, user_hashes: set[str], findings: ErasureFindings
) -> None:
    try:
        directory = registry.open_version(version).directory
    except InvalidInputError as error:
        findings.errors.append(
            f"{registry.kind} {version} cannot be opened, and may still contain the users. "
            f"Restore or delete it, and run this again. {error}"
        )
        return
    for path in sorted(directory.glob("*.parquet")):
        if "user_id" in pq.read_schema(path).names:
            findings.add_rows(f"{registry.kind} versions", _erase_from_file(path, user_hashes))
    registry.store.upload_version(version)


def _erase_from_samples(path: Path, user_hashes: set[str]) -> Counter[str]:
    """Remove the sample rows of `user_hashes` from the validation result at `path`, and return their number by hash."""
    result = ValidationResult.model_validate_json(path.read_bytes())
    row_counts: Counter[str] = Counter()
    for check in result.checks:
        for row in list(check.sample):
            if "user_id" in row and (user_hash := hash_user_id(str(row["user_id"]))) in user_hashes:
                check.sample.remove(row)
                row_counts[user_hash] += 1
    if row_counts:
        write_text(path, result.model_dump_json())
    return row_counts


def _erase_from_file(path: Path, user_hashes: set[str]) -> Counter[str]:
    """Rewrite the file `path` of a version without `user_hashes`, and return the number of removed rows by hash."""
    table = pq.read_table(path)
    user_ids = table["user_id"].drop_null().unique().to_pylist()
    erased_ids = [user_id for user_id in user_ids if hash_user_id(user_id) in user_hashes]
    if not erased_ids:
        return Counter()
    is_erased = pc.field("user_id").isin(erased_ids)
    with rewrite_file(path.parent, path.name) as temporary_path:
        pq.write_table(table.filter(~is_erased), temporary_path)
    return Counter(map(hash_user_id, table.filter(is_erased)["user_id"].to_pylist()))
