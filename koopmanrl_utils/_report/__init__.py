"""`koopmanrl report`: a page, tables and figures from a folder of runs."""

from koopmanrl_utils._report._command import main

__all__ = ["main"]
