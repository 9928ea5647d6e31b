"""`koopmanrl report`: a page, tables and figures from a folder of runs."""

from koopmanrl_utils.report.command import main

__all__ = ["main"]
