"""Dictionaries: the features φ(x) of a state and ψ(u) of an action. A kind is one file, listed in `kinds.py`."""
