"""The soft actor-critic that the published SAKC and both SAC baselines share."""
