"""Grafting, the default strategy."""
