"""The stage runner: it keys, skips, resumes and publishes stages, on processes or on Ray."""
