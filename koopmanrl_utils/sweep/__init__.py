"""`koopmanrl sweep`: many runs, on this machine or on a Dask cluster."""

from koopmanrl_utils.sweep.command import main

__all__ = ["main"]
