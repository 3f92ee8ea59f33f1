"""Reading a version: SQL filters, selections and splits, arrays for training, and views for other tools."""
