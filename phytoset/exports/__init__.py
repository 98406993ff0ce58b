"""Exports of a release in other tools' formats."""
