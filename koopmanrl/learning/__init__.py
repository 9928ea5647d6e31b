"""The rounds: gather data, refit the model, improve the policy inside it, and choose. Also the final evaluation.

Inside the model, states z and actions a are in scaled units, and a batch runs along the last axis: (n, batch).
"""
