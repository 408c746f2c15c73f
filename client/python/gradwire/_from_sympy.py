def from_sympy(model): raise NotImplementedError
