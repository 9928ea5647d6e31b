"""A round's real steps, under the policy with its exploration noise."""

from collections.abc import Callable

import numpy as np

from koopmanrl.agents.actor_critic import Distribution
from koopmanrl.core.arrays import Array
from koopmanrl.data.actions import Coding, coded_size
from koopmanrl.data.delays import delay_state
from koopmanrl.data.simulator import Controller
from koopmanrl.training.learner import Episode
from koopmanrl.training.online.schedule import SCHEDULE
from koopmanrl.training.replay import Replay


def exploring(
    policy: Callable[[Array], Distribution], actions: Coding, repeat: int, rng: np.random.Generator
) -> Controller:
    """It samples from the policy at the state (1, n), with noise that is correlated in time, and repeats the action."""
    memory = SCHEDULE.noise_memory
    noise = rng.standard_normal((coded_size(actions), 1))
    u = np.empty(0)

    def controller(x: Array, step: int) -> Array:
        nonlocal noise, u
        if step % repeat == 0:
            noise = memory * noise + np.sqrt(1 - memory**2) * rng.standard_normal(noise.shape)
            u = actions.undo(policy(x).action(noise).T)
        return u

    return controller


def remembering(controller: Controller, history: int, idle_action: Array) -> Controller:
    """It hands the controller the delay state, which begins as `with_past` has it."""
    states = actions = np.empty(0)

    def of_observations(x: Array, step: int) -> Array:
        nonlocal states, actions
        if step == 0:
            states = np.tile(x, (history, 1))
            actions = np.tile(idle_action, (history - 1, 1))
        states = np.vstack([states[1:], x])
        u = controller(delay_state(states, actions)[None], step)
        actions = np.vstack([actions[1:], u])
        return u

    return controller if history == 1 else of_observations


def collect_round(replay: Replay, controller: Controller, may_cut: bool, rng: np.random.Generator) -> list[Episode]:
    """Returns the episodes that were whole."""
    whole = replay.simulator.episode_steps
    episodes = []
    until = replay.rows + max(SCHEDULE.round_steps, SCHEDULE.round_share * replay.rows)
    cutting = may_cut and whole > SCHEDULE.short_paths[1] and not replay.data.terminated.any()
    # Counted from the end of the budget, so that the run ends on a whole episode.
    period = round(whole / (1 - SCHEDULE.cut_share))
    short = SCHEDULE.short_path(replay.progress, replay.start_coverage) if cutting else whole
    while replay.left and replay.rows < until:
        before_whole = (replay.left - 1) % period + 1 - whole
        steps = min(short, before_whole) if cutting and before_whole > 0 else whole
        steps = max(steps, replay.simulator.link.steps_ahead())  # another release may have recorded a longer path
        if episode := replay.collect(controller, steps, rng):
            episodes.append(episode)
    return episodes
