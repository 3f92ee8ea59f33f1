"""Masked Trajectory Models."""
