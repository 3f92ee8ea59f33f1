"""Python runs this in each process that a test starts, since conftest.py puts its folder on the path."""

import atexit
import gc

# torch, MLflow and Prefect load millions of lasting objects. Sweeping them takes 40% of a start and an exit.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
