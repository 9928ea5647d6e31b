"""The default critic: the soft cost of steps imagined through the tensor, plus the value at their end."""

import numpy as np

from koopmanrl.agents.value_fit import ScaledValue
from koopmanrl.core.arrays import Array
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.policies.residual import ResidualPolicy
from koopmanrl.published.adam import Parameters
from koopmanrl.soft_actor_koopman_critic.actor import Actor


class Critic:
    """Its gradient is derived by hand."""

    def __init__(self, env: ModelEnv, policy: ResidualPolicy, parameters: Parameters, steps: int, batch: int) -> None:
        self._env = env
        self._parameters = parameters
        self._actor = Actor(env, policy, parameters.values, steps, batch)
        self.tape = env.dynamics.tape(steps, batch, backward=True)

    def __call__(self, value: ScaledValue, z: Array, weight: Array, noise: Array, alpha: float) -> float:
        """Fill the gradient of Σ weight·Q from the states z (n, batch), under the tape's noise. Returns that loss."""
        env = self._env
        actor = self._actor
        tape = self.tape
        objective = self._env.objective
        steps = len(tape.actions)
        n = env.n
        discount = env.discount
        actor.begin(noise)
        tape.states[0] = z
        for t in range(steps):
            actor(tape.states[t], tape.actions[t], t)
            env.dynamics.step(tape, t)

        costs, gradients = objective.costs_and_gradients(tape.states[:-1], tape.actions)
        last, d_z = value.with_gradient(tape.states[-1])
        alive, d_alive = objective.survival(tape.states[1:]) if objective.terminates else (1.0, None)
        returns = objective.returns(tape.states, costs + actor.penalty(alpha), last, discount)
        # How much each step counts in the loss.
        share = np.empty((steps + 1, len(weight)), env.dtype)
        share[0] = weight
        share[1:] = discount * alive
        share = share.cumprod(axis=0)
        gradients *= share[:-1, None]
        d_z *= share[-1]

        for t in reversed(range(steps)):
            if d_alive is not None:
                d_z += d_alive[t] * (share[t] * (discount * returns[t + 1] - objective.ending))
            d_a = gradients[t, n:]
            env.dynamics.backward(tape, t, d_z, d_a)
            actor.backward(t, d_a, share[t], alpha, d_z)
            d_z += gradients[t, :n]
        actor.gradient(self._parameters.gradient, -alpha * float(share[:-1].sum()))
        return float(weight @ returns[0])
