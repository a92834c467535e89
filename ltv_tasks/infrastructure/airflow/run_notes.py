"""The note of a DAG run, in which the pipeline records the run's outcome below any text that a person wrote."""

import re

# Notes are Markdown. Each line of an outcome is a code span, so that names from users' files are not read as markup.
OUTCOME_LINE_PATTERN = re.compile(r"^`` (.*) ``$", re.MULTILINE)
MAX_NOTE_LENGTH = 1000  # in characters, the size of Airflow's database column


def add_outcome(note: str | None, outcome: str) -> str:
    """Return `note` with its previous outcome replaced by `outcome`, truncated to fit in MAX_NOTE_LENGTH."""
    note = OUTCOME_LINE_PATTERN.sub("", note or "").strip()
    # Two consecutive backticks would close the code span.
    for line in re.sub("`+", "`", outcome).splitlines():
        available_length = MAX_NOTE_LENGTH - len(note + _format_outcome_line(""))
        if line.strip() and available_length > 0:
            truncated_line = line if len(line) <= available_length else line[: available_length - 1] + "…"
            note += _format_outcome_line(truncated_line)
    return note.strip()


def extract_outcome(note: str | None) -> str:
    """Return the outcome that `add_outcome` wrote in `note`, or an empty string."""
    return "\n".join(OUTCOME_LINE_PATTERN.findall(note or ""))


def _format_outcome_line(line: str) -> str:
    return f"\n\n`` {line} ``"
