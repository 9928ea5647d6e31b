"""Measured logs: a reader for each format, and the episodes that they hold."""
