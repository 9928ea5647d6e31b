#!/usr/bin/env python
"""Compare LAPACK's least-squares drivers on the linear system, and fail unless ours is exact and repeatable."""

import sys

from koopmanrl.runs.cli import run_command
from koopmanrl_utils.studies.drivers import main

if __name__ == "__main__":
    sys.exit(run_command(main, sys.argv[1:]))
