"""Provenance tags, which say which of an episode's values a transform generated, and from what."""

import re

import polars as pl

from ..storage.records import HASH_PATTERN

MODEL_LABELLED = "model_labelled"  # the fields that a model filled in, such as "actions rewards"
SYNTHETIC = "synthetic"  # the transform that invented the whole episode
RELABELLED = "relabelled"  # the fields that a formula of the user's gave, which are as real as its inputs
DERIVED_FROM = "derived_from"  # the id of the logged episode, however many transforms ago
FITTED_ON = "fitted_on"  # each "name@version" that shaped the generated values

GENERATED = (MODEL_LABELLED, SYNTHETIC)
PROVENANCE_TAGS = (*GENERATED, RELABELLED, DERIVED_FROM, FITTED_ON)

# A log can have a column of any of these names, such as the day that a part was `fitted_on`.
# Only a value of the right form is provenance.
_DENIALS = ["", "false", "f", "no", "n", "0", "0.0"]
_FORMS = {DERIVED_FROM: f"^{HASH_PATTERN}$", FITTED_ON: rf"[\w.-]+@{HASH_PATTERN}"}


def has_provenance(table: pl.DataFrame, *tags: str) -> pl.Series:
    """Return True for each row of `Dataset.table` that has any of these provenance tags."""
    found = pl.repeat(False, len(table), eager=True)
    for tag in set(tags) & set(table.columns):
        texts = table[tag].cast(pl.String).fill_null("").str.to_lowercase()
        found |= texts.str.contains(_FORMS[tag]) if tag in _FORMS else ~texts.is_in(_DENIALS)
    return found


def is_generated(table: pl.DataFrame) -> pl.Series:
    return has_provenance(table, *GENERATED)


def logged_ids(table: pl.DataFrame) -> pl.Series:
    """Return, for each row, the id of the episode as it was logged."""
    if DERIVED_FROM not in table.columns:
        return table["id"]
    return table[DERIVED_FROM].cast(pl.String).zip_with(has_provenance(table, DERIVED_FROM), table["id"])


def provenance_values(table: pl.DataFrame, tag: str) -> list[str]:
    """Return every word that some episode has in this provenance tag."""
    if tag not in table.columns:
        return []
    found = {word for text in table[tag].drop_nulls().unique() for word in str(text).split()}
    return sorted(word for word in found if re.fullmatch(_FORMS.get(tag, ".+"), word))
