"""Saved models, and other tools' models."""
