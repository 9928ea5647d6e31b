"""Noise for the actions. Noise that is drawn afresh at every step cancels out, and takes a system nowhere."""

import math

import numpy as np

from koopmanrl.core.arrays import Array

_WHITE = 0.5  # of the amplitude. Without a fresh part, an action's effect could not be told from the last one's.
_AMPLITUDES = (0.2, 2.0)  # of random actions, over their half range
_LONGEST_MEMORY = 50  # steps, of random actions
_PIECE = 100  # steps for which one amplitude and one memory hold


def coloured(steps: int, m: int, memory: float, rng: np.random.Generator, hold: int = 1) -> Array:
    """(steps, m) of unit variance, correlated over about `memory` steps. Each draw is held for `hold` of them."""
    kept = (1 - 1 / memory) ** hold
    fresh, slow = rng.standard_normal((2, math.ceil(steps / hold), m))
    for draw in range(1, len(slow)):
        slow[draw] = kept * slow[draw - 1] + np.sqrt(1 - kept**2) * slow[draw]
    return np.repeat(_WHITE * fresh + np.sqrt(1 - _WHITE**2) * slow, hold, axis=0)[:steps]


def random_excitation(steps: int, m: int, rng: np.random.Generator, limit: float = 1) -> Array:
    """(steps, m) within ±limit, of many amplitudes and time scales, since it is not known yet which ones matter."""
    pieces = []
    for _ in range(0, steps, _PIECE):
        amplitude = np.exp(rng.uniform(*np.log(_AMPLITUDES)))
        memory = _LONGEST_MEMORY ** rng.random()
        pieces.append(amplitude * coloured(min(steps, _PIECE), m, memory, rng, hold=math.ceil(memory**0.5)))
    return np.vstack(pieces)[:steps].clip(-limit, limit)
