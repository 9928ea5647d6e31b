"""Rounds on fixed features, and the sources of their transitions: a simulator, or logs."""
