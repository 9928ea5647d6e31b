"""SAKC with learnt features: the actor descends the λ-return of steps imagined through the tensor."""

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.compiled import kernel
from koopmanrl.trials.dream import Dream
from koopmanrl.trials.improver import LAMBDA, Improver, Rollout, chained

_LONGEST_GRADIENT = 3.0  # of one path, in typical ones: a few chaotic paths would otherwise decide the step
# Deep in saturation no gradient reaches the actor. So going there has a price, relative to the gradient at the actions.
_SATURATED, _SATURATION_PRICE = 1.5, 0.03


class TrialSakc(Improver):
    def _improve_actor(self, dream: Dream, rollout: Rollout, update: int, rate: float) -> None:
        tape, passes = rollout.tape, self._passes
        share = chained(LAMBDA * rollout.carried)[:-1]
        d_states, d_actions = dream.slopes(tape, rollout.outcome, share, rollout.to_go)
        on_value = share * rollout.carried
        on_value[:-1] *= 1 - LAMBDA
        d_states[1:] += on_value[:, None] * rollout.value_slopes[1:]

        longest = _LONGEST_GRADIENT * (_typical_length(rollout.value_slopes) + _typical_length(d_states))
        excess = (rollout.unsquashed - rollout.unsquashed.clip(-_SATURATED, _SATURATED)) * share[:, None]
        d_z, d_outputs, price = d_states[-1].copy(), 1 - tape.actions**2, 0.0
        for t in reversed(range(len(share))):
            _shorten(d_z, longest)
            dream.dynamics.backward(tape, t, d_z, d_actions[t])
            if not price:
                price = _SATURATION_PRICE * _typical_length(d_actions[t]) / (float(share[t].mean()) + 1e-3)
            d_outputs[t] = d_outputs[t] * d_actions[t] + price * excess[t]
            d_z += d_states[t] + passes.backward(d_outputs[t : t + 1], slice(t, t + 1))[0]
        self.actor.descend(passes.gradient(d_outputs), rate)


def _typical_length(vectors: Array) -> float:
    """Of vectors along the last axis but one."""
    return float(np.sqrt(np.square(vectors, dtype=np.float64).mean() * vectors.shape[-2]))


@kernel
def _shorten(vectors: Array, longest: float) -> None:
    lengths = np.sqrt((vectors * vectors).sum(axis=0))
    for b in range(len(lengths)):
        if lengths[b] > longest:
            vectors[:, b] *= longest / lengths[b]
