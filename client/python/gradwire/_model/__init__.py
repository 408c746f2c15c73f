"""Expressions, and what is built from them."""
