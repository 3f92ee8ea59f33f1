"""From a decoded dataset to batches: scalers, the data on its device, and samplers."""

from .scalers import Scalers, learnable_actions
from .training_data import TrainingData

__all__ = ["Scalers", "TrainingData", "learnable_actions"]
