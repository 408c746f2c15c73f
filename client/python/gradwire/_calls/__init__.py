"""Uploads, shards, sums and evaluation, in ids and arrays."""
