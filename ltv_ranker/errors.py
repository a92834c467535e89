"""The error whose message is written for the user."""


class InvalidInputError(Exception):
    """An input, a setting or a request cannot be used. The message names the cause and the remedy."""
