"""Describes a likelihood to the server. It holds no formula."""
