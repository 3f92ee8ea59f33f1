"""`replaylake dataset ...`"""

from cyclopts import App, Parameter

from .read import diff, episodes, frames, log, ls, show, sql, verify
from .write import compact, from_memory, gc, merge, select, snapshot, split, tag

app = App(
    name="dataset",
    help="Inspect, derive and tidy datasets. REF is NAME, NAME@VERSION, NAME@TAG or a snapshot's folder.",
    default_parameter=Parameter(negative=()),
)

for _command in (
    *(ls, show, episodes, frames, log, diff, sql),
    *(select, merge, split, from_memory, snapshot),
    *(tag, verify, compact, gc),
):
    app.command(_command)
