"""Dataset and Kernel: what users hold of the things on a server."""
