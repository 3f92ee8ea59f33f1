"""Carrying a policy on online, with its critics and its logs."""
