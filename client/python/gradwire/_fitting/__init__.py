"""Minimises likelihoods, one or thousands at a time, and works out the errors."""
