"""LQR as a run: there is nothing to learn, so its episodes are only logged."""

from koopmanrl.baselines.settings import LqrSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.policies.linear import LinearPolicy, lqr_on_true_model
from koopmanrl.training.learner import Learner, Report, log_episodes


class Lqr(Learner):
    def __init__(self, settings: LqrSettings, simulator: Simulator) -> None:
        self._seed = settings.seed
        self._simulator = simulator
        self.total = settings.total_timesteps
        self._policy = lqr_on_true_model(simulator, settings.linearize_at)

    def advance(self) -> Report:
        episodes, self.done = log_episodes(self._simulator, self._policy, self._seed, self.done, self.total)
        return Report(self.done, episodes)

    def policy(self) -> LinearPolicy:
        return self._policy
