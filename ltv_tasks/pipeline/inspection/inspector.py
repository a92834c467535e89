"""Inspecting sources: sampling them, reading them as a load would, and refining the proposed settings."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from duckdb import DuckDBPyConnection
from pydantic import ValidationError

from ltv_ranker.errors import InvalidInputError
from ltv_ranker.schemas import TABLES
from ltv_tasks.infrastructure.database import open_connection
from ltv_tasks.infrastructure.workspace import Workspace
from ltv_tasks.ingest.read_errors import translate_read_errors
from ltv_tasks.ingest.reader import TableReader
from ltv_tasks.pipeline.inspection import findings
from ltv_tasks.pipeline.inspection.proposal import SourceExplorer, TableProposal
from ltv_tasks.pipeline.inspection.typed_samples import type_sample
from ltv_tasks.settings import Settings

DAYS_PER_HORIZON = 3  # a short log gets a horizon that fits into it this many times


@dataclass
class Inspection:
    """What the samples of some sources show.

    Attributes:
        settings: The workspace's settings, with the proposed changes outside [tables].
        proposals: By input table, its source and its proposed settings.
        samples: By input table, its rows under those settings, unless it is in `errors`.
        errors: By input table, why its sample cannot be read.
        outcome: "conversion" or "click", whichever the leak tests used, or None if the log has neither.
        leaks: None if there are too few outcomes to test for them.
    """

    settings: Settings
    proposals: dict[str, TableProposal]
    samples: findings.TypedSamples = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    summary: findings.LogSummary = field(default_factory=findings.LogSummary)
    outcome: str | None = None
    leaks: list[findings.Leak] | None = None

    @property
    def error_messages(self) -> list[str]:
        """Why the sampled files cannot all be loaded with the proposed settings. It is empty if they can."""
        file_errors = (message for proposal in self.proposals.values() for message in proposal.sample.errors)
        return list(dict.fromkeys([*file_errors, *self.errors.values()]))

    def extend_setting(self, table: str, key: str, names: list[str]) -> None:
        """Add `names` to the list `key` in the proposed settings of `table`."""
        proposal = self.proposals[table]
        extended_names = list(dict.fromkeys([*getattr(proposal.settings, key), *names]))
        self.proposals[table] = replace(proposal, settings=proposal.settings.model_copy(update={key: extended_names}))


def inspect_sources(
    workspace: Workspace, source_texts: list[str], table: str | None, query_settings: dict[str, str]
) -> Inspection:
    """Inspect a sample of each source. Nothing is written, except to a temporary directory.

    Args:
        workspace: Gives the settings. Its directory need not exist.
        source_texts: Each is a path, a URL, a query, or the name of an input table as `workspace` configures it.
            If there is none, all tables of `workspace` that have files are inspected.
        table: The input table that every source is, or None to infer it.
        query_settings: The `connection`, `day_column` and `row_hash` of the queries.

    Raises:
        InvalidInputError: If a source does not exist or has no rows, or two sources feed one table.
    """
    with TemporaryDirectory(prefix="ltv-inspect-") as directory, open_connection(Path(directory, "spill")) as database:
        explorer = SourceExplorer(workspace, database, Path(directory), query_settings)
        inspection = Inspection(workspace.settings, _propose_tables(explorer, source_texts, table))
        _type_samples(database, inspection)
        if "impressions" in inspection.samples and inspection.samples["impressions"].row_count:
            _inspect_impressions(database, inspection)
        return inspection


def _propose_tables(explorer: SourceExplorer, source_texts: list[str], table: str | None) -> dict[str, TableProposal]:
    proposals: dict[str, TableProposal] = {}
    for source_text in source_texts or TABLES:
        if source_text in TABLES and (not source_texts or not Path(source_text).exists()):
            new_proposals = [explorer.sample_configured_table(source_text)]
        else:
            try:
                new_proposals = explorer.propose_tables(source_text, table)
            except ValidationError as error:  # its own text would quote a URL's password
                raise InvalidInputError(f"A source is invalid: {error.errors()[0]['msg']}") from None
        for proposal in new_proposals:
            if other := proposals.get(proposal.table):
                raise InvalidInputError(
                    f"{other.source_text} and {proposal.source_text} both look like {proposal.table}. Name their "
                    "directory or a pattern with *, or inspect each on its own with --table."
                )
            if proposal.sample.tables or proposal.sample.errors:
                proposals[proposal.table] = proposal
    if not proposals:
        raise InvalidInputError(f"There are no rows to inspect in {explorer.workspace.home}. Name a source.")
    return {name: proposals[name] for name in TABLES if name in proposals}


def _type_samples(database: DuckDBPyConnection, inspection: Inspection) -> None:
    impressions = inspection.proposals.get("impressions")
    anonymous_ids = (impressions.settings if impressions else inspection.settings.tables.impressions).anonymous_ids
    for table, proposal in inspection.proposals.items():
        if not proposal.sample.tables:
            continue
        reader = TableReader(database, TABLES[table], proposal.settings, inspection.settings.timezone, anonymous_ids)
        try:
            with translate_read_errors(proposal.source_text):
                inspection.samples[table] = type_sample(reader, proposal.sample)
        except InvalidInputError as error:
            inspection.errors[table] = str(error)


def _inspect_impressions(database: DuckDBPyConnection, inspection: Inspection) -> None:
    """Add the findings on the impressions to `inspection`, and the settings that follow from them."""
    if placeholder_ids := findings.find_placeholder_ids(database):
        inspection.extend_setting("impressions", "anonymous_ids", placeholder_ids)
        _type_samples(database, inspection)
    samples = inspection.samples
    impressions = samples["impressions"]
    inspection.outcome = findings.label_impressions(database, samples, inspection.settings.timezone)
    inspection.summary = findings.summarize_impressions(database)
    if inspection.outcome:
        inspection.leaks = findings.find_impression_leaks(database, impressions)
    if inspection.leaks is not None and inspection.summary.user_count:
        inspection.leaks += findings.find_catalog_leaks(database, samples)
    for leak in inspection.leaks or []:
        if leak.is_loaded:
            inspection.extend_setting(leak.table, "ignore", [samples[leak.table].landed_names[leak.column]])
    for column, table in findings.OUTCOME_COLUMNS_AND_TABLES:
        if table in samples and column in impressions.landed_names:  # an outcome must have one source
            inspection.extend_setting("impressions", "ignore", [impressions.landed_names[column]])
    inspection.settings = inspection.settings.model_copy(update=_propose_top_level_settings(inspection))


def _propose_top_level_settings(inspection: Inspection) -> dict[str, object]:
    settings = inspection.settings
    columns = inspection.samples["impressions"].landed_names
    day_count = inspection.summary.day_count
    proposed: dict[str, object] = {}
    if inspection.proposals["impressions"].sample.is_complete:
        if day_count <= settings.horizon_days:
            proposed["horizon_days"] = max(1, day_count // DAYS_PER_HORIZON)
        if day_count <= settings.attribution_days and "conversions" in inspection.samples:
            proposed["attribution_days"] = max(1, day_count // DAYS_PER_HORIZON)
    if inspection.outcome == "click":
        proposed["reward"] = "click"
    if "ectr" in columns and "ecvr" not in columns:
        proposed["billing"] = "click"
    return {key: value for key, value in proposed.items() if key not in settings.model_fields_set}
