"""Turning votes into validated labels."""
