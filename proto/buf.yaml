version: v2
# The strictest set: it keeps generated code and JSON working, not only the wire.
breaking:
  use: [FILE]
