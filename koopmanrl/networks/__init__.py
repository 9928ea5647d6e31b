"""The one small network, its passes and its optimiser."""
