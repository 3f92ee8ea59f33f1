"""Runs stages, and keeps what lets them be skipped or resumed."""
