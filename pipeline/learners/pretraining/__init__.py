"""One network for many tasks, as a base that later tasks start from."""
