"""Channels, replicas, recovery and holds."""
