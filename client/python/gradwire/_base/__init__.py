"""Errors, array types and progress."""
