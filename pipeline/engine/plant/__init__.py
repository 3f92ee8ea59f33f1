"""A model of a plant with history, identified from closed-loop logs, and counterfactual replay in it."""
