"""How episodes are checked, given ids and committed, and how a stored version is found again."""
