"""The parts of `gw.from_sympy`."""
