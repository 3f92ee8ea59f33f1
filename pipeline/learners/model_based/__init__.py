"""Improving on a controller inside a model of the plant that was fitted to its logs."""
