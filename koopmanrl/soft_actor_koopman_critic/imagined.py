"""The default SAKC: a stochastic actor that descends a critic made of the tensor and a value linear in features."""

from dataclasses import replace

import numpy as np

from koopmanrl.agents.policy_iteration import PolicyIteration, annealed
from koopmanrl.agents.value_fit import ScaledValue, quadratic_value, refit_value, value_dictionary
from koopmanrl.core.arrays import Array, require_finite
from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.imagination.dynamics import Act
from koopmanrl.imagination.model_env import ModelEnv
from koopmanrl.imagination.start_states import POOL_SIZE
from koopmanrl.models.equilibrium import Regulator
from koopmanrl.policies.base import Policy
from koopmanrl.policies.layers import initial_parameters
from koopmanrl.policies.residual import ResidualPolicy, Weights, unsquash
from koopmanrl.published.adam import Parameters
from koopmanrl.soft_actor_koopman_critic.actor import Actor
from koopmanrl.soft_actor_koopman_critic.critic import Critic
from koopmanrl.soft_actor_koopman_critic.settings import SakcSettings

_HIDDEN_SIZE = 32  # unless another is given
_POLICY_LR = 0.007  # likewise
_FIRST_LOG_STD = -1.2
# Factors on the usual first weights and biases of each layer. They are larger so that the units bend within the data,
# but the correction starts at zero.
_FIRST_SIZES = (3, 3, 2, 1, 0, 0)
_LEAST_REACH = 0.02  # of the network's correction, as a share of the actions' range
_LARGEST_BIAS = 0.95  # of the range: a resting action on a bound would need an infinite one
_VALUE_STEP = 0.7  # how far the value moves towards each new fit
_VALUE_BATCHES = 3  # the starts of each fit of the value, in the actor's batches
_LAST_RATE = 0.03  # of policy_lr, where its cosine ends


@checkpointed
class ImaginedSakc(PolicyIteration):
    _adam: Parameters | None = None  # of the latest iterate

    def __init__(self, settings: SakcSettings) -> None:
        super().__init__(settings, settings.gamma, settings.dtype)
        self.settings: SakcSettings = settings

    def initial(self, env: ModelEnv, regulator: Regulator | None, rng: np.random.Generator) -> Policy:
        n = env.n
        m = env.m
        hidden = self.settings.hidden_size or _HIDDEN_SIZE
        flat = np.concatenate([initial_parameters(n, hidden, m, rng), np.zeros(m * (n + 1))]).astype(env.dtype)
        layers, _, log_std = Weights.of(flat, n, hidden, m)
        for part, factor in zip(layers, _FIRST_SIZES, strict=True):
            part *= factor
        log_std[:] = _FIRST_LOG_STD
        # The network's steps are sized to the actions that the task needs, which may be a small part of their range.
        reach = np.ones(m)
        if env.regulator is not None:
            needed = env.regulator.gain @ (env.starts - env.equilibrium[:n, None])
            reach = np.sqrt(np.mean(needed**2, axis=1)).clip(_LEAST_REACH, 1)
        gain = np.zeros((m, n)) if regulator is None else regulator.gain
        bias = unsquash(env.equilibrium[n:].clip(-_LARGEST_BIAS, _LARGEST_BIAS))
        law = (env.states.undo(env.equilibrium[:n]), env.states.scale, gain, bias, reach)
        return ResidualPolicy(n, env.task.low, env.task.high, quadratic_value(env, regulator), *law, hidden, flat)

    def go_on_from(self, policy: Policy) -> None:
        self.latest = policy
        self._adam = None

    def in_model(self, env: ModelEnv, policy: Policy) -> Act:
        assert isinstance(policy, ResidualPolicy)
        actors: dict[int, Actor] = {}

        def act(z: Array, a: Array, t: int) -> None:
            if (batch := z.shape[1]) not in actors:
                actors[batch] = Actor(env, policy, policy.parameters, 1, batch)
            actors[batch](z, a, t)

        return act

    def iterate(self, env: ModelEnv, rng: np.random.Generator, schedule: Array) -> dict[str, float]:
        settings = self.settings
        value = self.latest.value
        assert value is not None and isinstance(self.latest, ResidualPolicy)
        adam = self._adam = self._adam or Parameters.of(self.latest.parameters.astype(env.dtype))
        dictionary = value_dictionary(settings, env, self.starts.draw(env, POOL_SIZE, rng), rng)
        critic = Critic(env, self.latest, adam, settings.imagined_steps, settings.batch_size)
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
                loss = critic(terminal, z, weight / weight.sum(), noise, alpha)
                # Gradients through chaotic paths vary wildly in size, so only their direction is used.
                adam.gradient /= np.linalg.norm(adam.gradient.astype(np.float64)) + 1e-30
                adam.step(rate)
            require_finite("the actor's loss or parameters", loss, adam.values)
            self.latest = replace(self.latest, value=value, parameters=adam.values.copy())
        return {"actor_loss": loss, "alpha": alpha}
