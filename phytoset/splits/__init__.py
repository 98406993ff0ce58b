"""Assigning whole units to train, val and test."""
