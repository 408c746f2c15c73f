"""Asks for fits, and holds their results, fractions, projections and plots."""
