"""The default SAKC: a stochastic actor that descends a critic made of the tensor and a value linear in features."""

from dataclasses import replace

import numpy as np

from koopmanrl.agents.policy_iteration import PolicyIteration, annealed
from koopmanrl.agents.value_fit import ScaledValue, quadratic_value, refit_value, value_dictionary
from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.storage import State
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.start_states import POOL_SIZE
from koopmanrl.models.equilibrium import Regulator
from koopmanrl.networks.network import Network
from koopmanrl.networks.passes import Weights
from koopmanrl.networks.soap import Soap
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import policy_from_state
from koopmanrl.policies.residual import ResidualPolicy, unsquash
from koopmanrl.soft_actor_koopman_critic.actor import BOUNDED, Actor
from koopmanrl.soft_actor_koopman_critic.critic import Critic
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

_HIDDEN_SIZE = 32  # unless another is given
_POLICY_LR = 0.007  # likewise
_FIRST_LOG_STD = -1.2
_FIRST_SIZES = (3.5, 2.0)  # times the usual first weights of the hidden layers, so that the units bend within the data
_LEAST_REACH = 0.02  # of the network's correction, as a share of the actions' range
_LARGEST_BIAS = 0.95  # of the range: a resting action on a bound would need an infinite one
_VALUE_STEP = 0.7  # how far the value moves towards each new fit
_VALUE_BATCHES = 3  # the starts of each fit of the value, in the actor's batches
_LAST_RATE = 0.03  # of policy_lr, where its cosine ends


@checkpointed
class ImaginedSakc(PolicyIteration):
    _network: Network  # whose weights are those of the latest iterate
    _log_std_optimiser: Soap

    def __init__(self, settings: SakcSettings) -> None:
        super().__init__(settings, settings.gamma, settings.dtype)
        self.settings: SakcSettings = settings

    def initial(self, env: ModelEnv, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        n = env.n
        m = env.m
        first, second, last = (layer[0] for layer in self._new_network(n, m, rng).weights)
        # The network's steps are sized to the actions that the task needs, which may be a small part of their range.
        reach = np.ones(m)
        if env.regulator is not None:
            needed = env.regulator.gain @ (env.starts - env.equilibrium[:n, None])
            reach = np.sqrt(np.mean(needed**2, axis=1)).clip(_LEAST_REACH, 1)
        gain = np.zeros((m, n)) if regulator is None else regulator.gain
        bias = unsquash(env.equilibrium[n:].clip(-_LARGEST_BIAS, _LARGEST_BIAS))
        return ResidualPolicy(
            n,
            env.task.low,
            env.task.high,
            quadratic_value(env, regulator),
            env.states.undo(env.equilibrium[:n]),
            env.states.scale,
            gain,
            bias,
            reach,
            _FIRST_SIZES[0] * first,
            _FIRST_SIZES[1] * second,
            last,
            np.full(m, _FIRST_LOG_STD),
        )

    def _new_network(self, n: int, m: int, rng: np.random.Generator) -> Network:
        hidden = self.settings.hidden_size or _HIDDEN_SIZE
        return Network((n, hidden, hidden, m), BOUNDED, rng)

    def go_on_from(self, policy: Policy) -> None:
        assert isinstance(policy, ResidualPolicy)
        self.latest = policy
        self._network = self._new_network(policy.state_size, len(policy.low), np.random.default_rng(0))
        for weights, layer in zip(self._network.weights, policy.layers, strict=True):
            weights[0] = layer
        self._log_std_optimiser = Soap((1, 1, len(policy.low)), preconditioned=False)

    def before_restore(self, state: State) -> None:
        if "latest" in state:
            self.go_on_from(policy_from_state(state["latest"]))

    def in_model(self, env: ModelEnv, policy: Policy) -> Act:
        assert isinstance(policy, ResidualPolicy)
        actors: dict[int, Actor] = {}

        def act(z: Array, a: Array, t: int) -> None:
            if (batch := z.shape[1]) not in actors:
                actors[batch] = Actor(env, policy, 1, batch)
            actors[batch](z, a, t)

        return act

    def iterate(self, env: ModelEnv, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        settings = self.settings
        value = self.latest.value
        assert value is not None and isinstance(self.latest, ResidualPolicy)
        dictionary = value_dictionary(settings, env, self.starts.draw(env, POOL_SIZE, rng), rng)
        critic = Critic(env, self.latest, settings.imagined_steps, settings.batch_size)
        for progress in schedule.tolist():
            starts = self.starts.draw(env, _VALUE_BATCHES * settings.batch_size, rng)
            act = self.in_model(env, self.latest)
            value, paths = refit_value(settings, env, act, value, dictionary, starts, _VALUE_STEP, rng)
            self.starts.follow(paths, rng)
            terminal = ScaledValue(env, value)
            rate = (settings.policy_lr or _POLICY_LR) * (_LAST_RATE + (1 + np.cos(np.pi * progress)) / 2)
            alpha = annealed(settings.alpha, progress)
            for _ in range(settings.actor_steps):
                z = self.starts.draw(env, settings.batch_size, rng)
                weight = env.importance(z)
                env.dynamics.draw_noise(critic.tape, rng)
                noise = rng.standard_normal(critic.tape.actions.shape, env.dtype)
                loss, d_layers, d_log_std = critic(self.latest, terminal, z, weight / weight.sum(), noise, alpha)
                self._network.descend(Weights(*(part.astype(np.float32) for part in d_layers)), rate, 0)
                log_std = self.latest.log_std - self._log_std_optimiser.step(d_log_std.astype(np.float32), rate)
                first, second, last = (layer[0].copy() for layer in self._network.weights)
                self.latest = replace(self.latest, value=value, first=first, second=second, last=last, log_std=log_std)
            require_finite("the actor's loss", loss)
        return {"actor_loss": loss, "alpha": alpha}
