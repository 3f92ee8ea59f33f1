"""The Trajectory Transformer."""
