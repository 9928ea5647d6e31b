"""What the default SKVI and SAKC share: a model of the system made of the tensor, and learning inside it. Private.

Inside the model, states z and actions a are in scaled units, and a batch runs along the last axis: (n, batch).
"""
