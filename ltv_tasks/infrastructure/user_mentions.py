"""Naming a user in a message so that the id can be removed where no erasure reaches it, as in Airflow's logs."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

MAX_ID_LENGTH = 100
# The repr of a string, in either kind of quotes.
MENTION_PATTERN = re.compile(r"""user id (?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
REDACTED_MENTION = "user id ***"


def mention_user(user_id: str) -> str:
    """Return the phrase that names `user_id` in a message."""
    return f"user id {user_id[:MAX_ID_LENGTH]!r}"


def redact_mentions(message: str) -> str:
    """Return `message` without the ids that `mention_user` put in it."""
    return MENTION_PATTERN.sub(REDACTED_MENTION, message)


@contextmanager
def redact_logged_mentions() -> Iterator[None]:
    """Within the context, remove the mentioned ids from all records that the root logger's handlers write."""
    handlers = list(logging.getLogger().handlers)
    for handler in handlers:
        handler.addFilter(_redact_record)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if MENTION_PATTERN.search(message):
        record.msg = redact_mentions(message)
        record.args = ()
    return True
