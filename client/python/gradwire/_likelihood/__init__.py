"""Likelihoods: samples of events and constraints, added up."""
