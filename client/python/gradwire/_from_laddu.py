def from_laddu(model): raise NotImplementedError
