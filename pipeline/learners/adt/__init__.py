"""The Autotuned Decision Transformer."""
