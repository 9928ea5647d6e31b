"""Settings, the training loop, the run folder and what the terminal shows."""
