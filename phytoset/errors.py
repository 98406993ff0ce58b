"""The errors that a command reports as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class InputError(Exception):
    """Invalid input. The message names the file, the cause and the remedy."""


class CheckResult(NamedTuple):
    """The outcome of a data check."""

    name: str
    passed: bool
    detail: str


class CheckFailedError(Exception):
    """A table failed a blocking check, and was not published."""

    def __init__(self, check: CheckResult) -> None:
        super().__init__(f"The check {check.name} failed, so nothing was published: {check.detail}")
        self.check = check


def suggest_choice(raw_value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `raw_value`, or lists all `choices`."""
    sorted_choices = sorted(choices)
    close_matches = get_close_matches(raw_value.lower(), sorted_choices, n=1)
    return (
        f"Did you mean '{close_matches[0]}'?"
        if close_matches
        else f"Choose from: {', '.join(sorted_choices)}."
    )
