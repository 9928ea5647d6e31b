"""REINFORCE: one step along the Monte Carlo policy gradient after each episode."""

from itertools import accumulate

import numpy as np

from koopmanrl._core.arrays import Array, require_finite, standardise
from koopmanrl._core.seeds import stream
from koopmanrl._core.storage import State
from koopmanrl.control._adam import Parameters
from koopmanrl.control._gaussian_policy import LOG_STD_HALF_RANGE, GaussianPolicy, log_std
from koopmanrl.control._layers import initial_parameters
from koopmanrl.control._learner import Episode, Learner, Report
from koopmanrl.control._settings import ActorSettings, discount
from koopmanrl.control.sac._network import Network, buffers
from koopmanrl.data._episode import EpisodeStream
from koopmanrl.data._simulator import Simulator

Shape = tuple[int, int, int]


def discounted_returns(rewards: list[float], gamma: float) -> Array:
    return np.array(list(accumulate(reversed(rewards), lambda later, reward: reward + gamma * later))[::-1])


def score_gradient(actor: Parameters, shape: Shape, x: Array, z: Array, advantage: Array) -> float:
    """Fill the actor's gradient of −mean(advantage·log π), for draws z before squashing. Returns that loss.

    The squashing's share of log π does not depend on the parameters, and is left out.
    """
    network = Network(actor.values, actor.gradient, shape, buffers(4, len(x), shape[1], x.dtype))
    mean, spread = np.split(network.forward(x), 2, axis=1)
    spread = np.tanh(spread)
    sigma, weight = np.exp(log_std(spread)), -advantage[:, None] / len(x)
    noise = (z - mean) / sigma
    network.backward(weight * np.hstack([noise / sigma, (noise**2 - 1) * LOG_STD_HALF_RANGE * (1 - spread**2)]))
    return float((weight * (-(noise**2) / 2 - log_std(spread) - np.log(2 * np.pi) / 2)).sum())


def autograd_score_gradient(actor: Parameters, shape: Shape, *arrays: Array, device: str = "cuda") -> float:
    """The same in torch, for `--cuda` and for the tests."""
    import torch

    from koopmanrl.control.sac._autograd import gaussian

    flat, x, z, advantage = (torch.tensor(array, device=device) for array in (actor.values, *arrays))
    loss = -(advantage * gaussian(flat.requires_grad_(), shape, x).log_prob(z).sum(dim=1)).mean()
    actor.gradient[:] = torch.autograd.grad(loss, flat)[0].numpy(force=True)
    return loss.item()


class Reinforce(Learner):
    def __init__(self, settings: ActorSettings, simulator: Simulator) -> None:
        self._settings, self._simulator, self.total = settings, simulator, settings.total_timesteps
        self._shape = (simulator.state_size, settings.hidden_size, 2 * simulator.action_size)
        self._actor = Parameters(
            initial_parameters(*self._shape, stream(settings.seed, "networks")).astype(settings.dtype)
        )
        self._episodes = EpisodeStream(simulator, settings.seed)

    def advance(self) -> Report:
        settings, policy, rng = self._settings, self.policy(), stream(self._settings.seed, "actions", self.done)
        states, draws, rewards, ended = [], [], [], None
        while not ended and self.done < self.total:
            states.append(self._episodes.x)
            draws.append(policy._before_squashing(states[-1], rng))
            require_finite("the actor's action", draws[-1])
            _, reward, _, ended = self._episodes.step(policy._units.undo(np.tanh(draws[-1])))
            rewards.append(reward)
            self.done = self.env_steps = self.done + 1
        if not ended:
            return Report(self.done)
        gamma = discount(settings.gamma, self._simulator.episode_steps)
        advantage = standardise(discounted_returns(rewards, gamma).astype(settings.dtype))
        gradient = autograd_score_gradient if settings.cuda else score_gradient
        loss = gradient(
            self._actor, self._shape, np.array(states, settings.dtype), np.array(draws, settings.dtype), advantage
        )
        self._actor.step(settings.policy_lr)
        require_finite("the actor's loss or parameters", loss, self._actor.values)
        return Report(self.done, [Episode(self.done, ended[1], ended[0])], {"actor_loss": loss})

    def policy(self) -> GaussianPolicy:
        n, hidden, _ = self._shape
        return GaussianPolicy(n, self._simulator.low, self._simulator.high, None, hidden, self._actor.values.copy())

    def state(self) -> State:
        return super().state() | {"actor": self._actor.state(), "episodes": self._episodes.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._actor.restore(state["actor"])
        self._episodes.restore(state["episodes"])
