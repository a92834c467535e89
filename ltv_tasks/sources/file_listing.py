"""Finding the data files and the lake tables that a path or pattern names, on disk or in S3."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fsspec.utils import glob_translate

from ltv_ranker.s3 import S3_SCHEME, S3Credentials, S3Prefix
from ltv_tasks.sources.landed_file import SUCCESS_MARKER, LandedFile, LandedObject

HIDDEN_PREFIXES = (".", "_", "~$")
TEMPORARY_SUFFIXES = (".tmp", ".part", ".partial", ".filepart", ".crdownload", "._copying_", "~")
# What exporters write beside their data: checksums, Athena's result schemas, descriptions and manifests.
METADATA_PATTERN = re.compile(
    r".*\.(crc|md5|sha1|sha256|sha512|md|metadata)"
    r"|(readme|license|thumbs|desktop)(\.txt|\.db|\.ini)?"
    r"|(.*[._-])?manifest|manifest\.json|[\da-f-]{36}-manifest\.csv"
)
# By format, the files that make a directory a table. If it has those of several, the first format is read.
TABLE_MARKERS = {"Delta": "_delta_log/*", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie/hoodie.properties"}


@dataclass
class FileListing:
    """What one pattern names.

    Attributes:
        matches: The paths or URLs of the files and directories that match it.
        files: The data files at or below the matches, except those of tables.
        table_formats: By root directory, the format of each table that is at, below or above a match.
    """

    matches: set[str] = field(default_factory=set)
    files: list[LandedFile] = field(default_factory=list)
    table_formats: dict[str, str] = field(default_factory=dict)


def list_ancestors(location: str) -> list[str]:
    """Return the path or URL `location`, and then each directory above it."""
    ends = [slash.start() for slash in re.finditer("/", location)]
    first_end = len(S3_SCHEME) if location.startswith(S3_SCHEME) else 1
    return [location, *(location[:end] for end in reversed(ends) if end >= first_end)]


def list_local_pattern(home: Path, pattern: str) -> FileListing:
    """List `pattern`, which is relative to `home`. A file that it names without a wildcard is never skipped."""
    expanded = Path(pattern).expanduser()
    is_literal = (home / expanded).exists()
    matches = [expanded] if is_literal else glob.glob(str(expanded), root_dir=home, recursive=True)  # noqa: PTH207
    listing = FileListing({str(home / match) for match in matches})
    find_format = cache(_find_local_table_format)
    for match in map(Path, listing.matches):
        if formats := {str(parent): name for parent in match.parents if (name := find_format(parent))}:
            listing.table_formats |= formats
        elif match.is_dir():
            _walk_directory(match, listing)
        elif is_literal or (match.exists() and _is_data_file(match.name)):
            listing.files.append(LandedFile.from_path(match))
    return listing


def list_s3_pattern(pattern: str, credentials: S3Credentials | None) -> FileListing:
    """List the s3:// URL `pattern`, in which only * is a wildcard."""
    pattern = pattern.rstrip("/")
    root_url = pattern.partition("*")[0].rpartition("/")[0] if "*" in pattern else pattern
    prefix = S3Prefix(f"{root_url}/", credentials)
    objects = prefix.list_objects()
    if not objects and root_url == pattern:
        if prefix.has_directory_marker():
            return FileListing({pattern})
        if pattern.count("/") > 2:  # it may name a single object
            root_url = pattern.rpartition("/")[0]
            prefix = S3Prefix(f"{root_url}/", credentials)
            objects = prefix.list_objects()
    url_regex = re.compile(glob_translate("*".join(map(glob.escape, _collapse_slashes(pattern).split("*")))))
    table_formats = _find_s3_tables([*(f"{root_url}/{key}" for key in objects), *_probe_parents(root_url, credentials)])
    listing = FileListing()
    for key, (etag, changed_at) in objects.items():
        url = f"{root_url}/{key}"
        ancestors = list_ancestors(_collapse_slashes(url))
        if not (match := next(filter(url_regex.match, reversed(ancestors)), None)):
            continue
        listing.matches.add(match)
        table_root = next((ancestor for ancestor in reversed(ancestors) if ancestor in table_formats), None)
        directory, _, name = ancestors[0].rpartition("/")
        if any(segment.startswith(HIDDEN_PREFIXES) for segment in (table_root or directory)[len(match) :].split("/")):
            continue
        if table_root:
            listing.table_formats[table_root] = table_formats[table_root]
        elif _is_data_file(name):
            has_marker = key.removesuffix(name) + SUCCESS_MARKER in objects
            listing.files.append(LandedObject(url, etag, changed_at, has_marker, prefix=prefix, key=key, etag=etag))
    return listing


def _collapse_slashes(url: str) -> str:
    """Return `url` as a file system would read it, so that logs//a.csv matches logs/*."""
    return S3_SCHEME + re.sub("//+", "/", url.removeprefix(S3_SCHEME))


def _find_local_table_format(directory: Path) -> str | None:
    return next((name for name, marker in TABLE_MARKERS.items() if any(directory.glob(marker))), None)


def _walk_directory(directory: Path, listing: FileListing) -> None:
    if table_format := _find_local_table_format(directory):
        listing.table_formats[str(directory)] = table_format
        return
    # Unlike glob, scandir raises on a directory without read permission, whose rows would otherwise be omitted.
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir():
                if not entry.name.startswith(HIDDEN_PREFIXES):
                    _walk_directory(Path(entry.path), listing)
            elif _is_data_file(entry.name):
                listing.files.append(LandedFile.from_path(Path(entry.path)))


def _find_s3_tables(urls: list[str]) -> dict[str, str]:
    """Return, by root URL, the format of each table whose marker is among `urls`."""
    table_formats: dict[str, str] = {}
    for name, marker in TABLE_MARKERS.items():
        marker_regex = re.compile(f"(.*)/{glob_translate(marker)}")
        table_formats = {
            match[1]: name for url in urls if (match := marker_regex.match(_collapse_slashes(url)))
        } | table_formats
    return table_formats


def _probe_parents(url: str, credentials: S3Credentials | None) -> Iterator[str]:
    """Yield the objects in the marker directories of the parents of `url`, which may be a partition of a table."""
    for parent in list_ancestors(url)[1:]:
        for name, marker in TABLE_MARKERS.items():
            if name == "Iceberg" and not f"{url}/".startswith(f"{parent}/data/"):
                continue  # an unrelated directory named metadata may be large
            directory = f"{parent}/{marker.partition('/')[0]}"
            with suppress(PermissionError):  # a policy may allow listing only the configured prefix
                yield from (f"{directory}/{key}" for key in S3Prefix(directory, credentials).list_objects())


def _is_data_file(name: str) -> bool:
    name = name.lower()
    return not (
        name.startswith(HIDDEN_PREFIXES) or name.endswith(TEMPORARY_SUFFIXES) or METADATA_PATTERN.fullmatch(name)
    )
