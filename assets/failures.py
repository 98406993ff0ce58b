"""Errors as Dagster shows them: the message first, and the library's stack only for a bug."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from phytoset.errors import CheckFailedError, InputError


@contextmanager
def convert_errors() -> Iterator[None]:
    """Raise an error that the user can correct as a `Failure`, whose `__context__` it is."""
    try:
        yield
    except (InputError, CheckFailedError, OSError) as error:
        metadata = {"error": dg.MetadataValue.text(str(error))}
        raise dg.Failure(str(error), metadata, allow_retries=False) from None
