"""Policies as C99. `c/` holds the hand-written pieces, and the modules here join them to a policy's numbers."""
