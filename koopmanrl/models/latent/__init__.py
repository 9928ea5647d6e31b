"""A model with a latent state, for dynamics whose nonlinearity lies between states that are not measured.

It is a state-space model with one layer of sigmoids, trained on its simulation error from a subspace estimate.
Its encoder is an observer whose gain is trained with the rest.
"""
