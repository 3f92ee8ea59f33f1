"""The steps by which `readers/log.py` turns a table with one row per step into episodes."""
