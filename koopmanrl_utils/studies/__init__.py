"""What the three public studies are made of."""
