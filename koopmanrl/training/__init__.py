"""The training loop, its two methods, and what they share: the replay, evaluation and warm starts."""
