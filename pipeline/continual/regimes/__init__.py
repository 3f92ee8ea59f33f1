"""Drift with no labels: the regimes of a dated log, and one policy that holds an expert for each."""
