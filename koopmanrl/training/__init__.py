"""Online learning on a simulator: collect, fit the model, improve the policy."""
