"""The one small network behind everything that is learnt by gradient steps from trials."""
