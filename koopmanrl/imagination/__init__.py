"""Transitions that a model imagines."""
