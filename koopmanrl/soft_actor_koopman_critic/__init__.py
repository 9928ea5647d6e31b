"""The soft actor Koopman-critic (SAKC). Train it with `koopmanrl.train('sakc', ...)`."""
