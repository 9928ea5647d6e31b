"""`koopmanrl sweep`: many runs, on this machine or on a Dask cluster."""

from koopmanrl_utils._sweep._command import main

__all__ = ["main"]
