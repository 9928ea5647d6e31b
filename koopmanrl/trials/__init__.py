"""Learning where the model cannot be the judge: its features, the cost and the value are learnt, and real episodes
choose the policy."""
