"""The error that a route raises to show a message."""


class PageError(Exception):
    """A request that is answered with the HTTP `status_code` and a page that shows `message`."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code
