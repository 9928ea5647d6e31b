"""The default critic: the soft cost of steps imagined through the tensor, plus the value at their end."""

import numpy as np

from koopmanrl.agents.value_fit import ScaledValue
from koopmanrl.core.arrays import Array
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.networks.passes import Weights
from koopmanrl.policies.residual import ResidualPolicy
from koopmanrl.soft_actor_koopman_critic.actor import Actor


class Critic:
    """Its gradient is derived by hand."""

    def __init__(self, env: ModelEnv, policy: ResidualPolicy, steps: int, batch: int) -> None:
        self._env = env
        self._actor = Actor(env, policy, steps, batch)
        self.tape = env.dynamics.tape(steps, batch, backward=True)

    def __call__(
        self, policy: ResidualPolicy, value: ScaledValue, z: Array, weight: Array, noise: Array, alpha: float
    ) -> tuple[float, Weights, Array]:
        """Σ weight·Q from the states z (n, batch) under the tape's noise, and its gradients in the layers and log σ."""
        env = self._env
        actor = self._actor
        tape = self.tape
        objective = env.objective
        steps = len(tape.actions)
        n = env.n
        discount = env.discount
        actor.begin(policy, noise)
        tape.states[0] = z
        for t in range(steps):
            actor(tape.states[t], tape.actions[t], t)
            env.dynamics.step(tape, t)

        costs, gradients = objective.costs_and_gradients(tape.states[:-1], tape.actions)
        last, d_z = value.with_gradient(tape.states[-1])
        alive, d_alive = objective.survival(tape.states[1:]) if objective.terminates else (1.0, None)
        returns = objective.returns(tape.states, costs - alpha * actor.entropy(), last, discount)
        # How much each step counts in the loss.
        share = np.empty((steps + 1, len(weight)), env.dtype)
        share[0] = weight
        share[1:] = discount * alive
        share = share.cumprod(axis=0)
        gradients *= share[:-1, None]
        d_z *= share[-1]
        prices = alpha * share[:-1]  # of entropy

        for t in reversed(range(steps)):
            if d_alive is not None:
                d_z += d_alive[t] * (share[t] * (discount * returns[t + 1] - objective.ending))
            d_a = gradients[t, n:]
            env.dynamics.backward(tape, t, d_z, d_a)
            actor.backward(t, d_a, prices[t], d_z)
            d_z += gradients[t, :n]
        d_layers, d_log_std = actor.gradient()
        return float(weight @ returns[0]), d_layers, d_log_std - prices.sum()
