"""Cloning by flow matching over chunks of actions."""
