"""Transitions and episodes, collected from an environment or read from logs."""
