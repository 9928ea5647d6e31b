"""Studies that combine many fits or runs. Each is a command; the modules' contents are private."""
