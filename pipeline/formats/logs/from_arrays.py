"""Named arrays as a table, for the keys of a spec that need one, such as a time or a reward in SQL."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from ..arrays import per_step, row_count, tensors
from ..base import Request, Source
from ..containers.nested import open_nested
from ..layouts import find_runs
from ..named_arrays import assign_roles, stated_ends
from .table import LogTable, check_width, numbered

END = "last row of a run"


def open_arrays(source: Source, request: Request) -> LogTable:
    return LogTable(source, _chunks(source, request))


def _chunks(source: Source, request: Request) -> Iterator[pl.DataFrame]:
    first_row = 1
    with open_nested(source) as content:
        for run in find_runs(content, source, request):
            values, _ = assign_roles(run.arrays, request.spec)
            rows = row_count(tensors(values.get("action", next(iter(run.arrays.values()))), "actions"))
            arrays = chain(*(per_step(run.arrays, count)[0].items() for count in (rows, rows + 1)))
            columns = []
            for name, array in arrays:
                check_width(source, int(np.prod(array.shape[1:])))
                flat = array[:].reshape(array.shape[0], -1)
                columns.append(pl.DataFrame({name: flat if len(array.shape) > 1 else flat[:, 0]}))
            table = pl.concat(columns, how="horizontal")
            ends = np.append(stated_ends(values, rows)[:-1], [False] * (len(table) - rows) + [True])
            yield numbered(table.with_columns(pl.Series(END, ends)), first_row)
            first_row += len(table)
