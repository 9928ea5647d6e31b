"""What is wanted of a controller: its cost."""
