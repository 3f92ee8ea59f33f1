"""The lake's files: the object stores, the JSON records, and the Parquet shards and episode tables."""
