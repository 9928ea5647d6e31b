"""The commands: arguments in, library calls, printing."""
