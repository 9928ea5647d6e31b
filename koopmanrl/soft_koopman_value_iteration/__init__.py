"""Soft Koopman value iteration (SKVI). Train it with `koopmanrl.train('skvi', ...)`."""
