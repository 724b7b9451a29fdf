"""The one error type meant for users."""

from collections.abc import Iterator
from contextlib import contextmanager


class FoldbotError(Exception):
    """Something the user can fix. The message names the cause and the remedy."""


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Around code that takes a stored file apart, and may find anything in it."""
    try:
        yield
    except KeyError as error:
        raise FoldbotError(f"{what} has no {error}") from None
    except (OSError, AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        cause = str(error).split(" [")[0]  # TensorStore appends its source locations
        raise FoldbotError(f"{what} is missing, cut short or damaged: {cause}") from None
