"""`koopmanrl tune`: a search of an agent's settings with Optuna."""

from koopmanrl_utils.tune.command import main

__all__ = ["main"]
