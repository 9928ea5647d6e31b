"""What is wanted of a controller: its cost, its starts and bounds, and what ends an episode."""
