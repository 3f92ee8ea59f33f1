"""The model registry as a project uses it: register, promote, trace, describe and export."""
