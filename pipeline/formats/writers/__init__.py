"""The export formats by name. Each is a module with `write(dataset, path, notes)`."""

WRITERS = {name: f"formats.writers.{name}:write" for name in ("d4rl", "minari", "parquet", "csv")}
