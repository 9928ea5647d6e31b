"""What improves a policy: the actor-critic and its parts."""
