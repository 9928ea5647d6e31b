"""The paper's algorithms, exactly as published: SKVI, SAKC, and the soft actor-critic that the baselines share."""
