"""The Decision Transformer, on which `dtr`, `mamba` and `modt` build."""
