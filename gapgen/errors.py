"""Exceptions for failures that a user can fix. The command line prints them without a traceback."""


class GapgenError(Exception):
    """An operation failed. The message states the cause and, where possible, the next step.

    The command line exits with status 1.

    Args:
        *args: The message, as for any exception.
    """

    def __init__(self, *args: object) -> None:  # The built-in has no signature to inspect.
        super().__init__(*args)


class UsageError(GapgenError, ValueError):
    """A setting or an argument is invalid. The command line exits with status 2."""


class FileWriteError(OSError, GapgenError):
    """A file cannot be written, for example because the disk is full."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."
