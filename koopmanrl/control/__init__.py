"""Policies, costs, rollouts, evaluation, and the parts that agents share. Private."""
