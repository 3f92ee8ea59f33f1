"""Process plants under PID control, simulated many units at a time, and the logs that they write."""

from .logs import logged_transitions, write_logs
from .plant import PID, Plant, Record, simulate
from .processes import PLANTS

__all__ = ["PID", "PLANTS", "Plant", "Record", "logged_transitions", "simulate", "write_logs"]
