"""The multi-head Decision Transformer."""
