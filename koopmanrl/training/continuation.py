"""A run that begins where an earlier one ended, and gives that run's policy back unless it finds a better one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from koopmanrl.core.checkpoint import checkpointed
from koopmanrl.core.errors import DivergedError, warn
from koopmanrl.core.seeds import draw_seed, stream
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import State
from koopmanrl.data.offer import UnpricedState
from koopmanrl.data.screening import BadReadings
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor
from koopmanrl.models.model import Model
from koopmanrl.policies.base import Policy
from koopmanrl.policies.kinds import StoredPolicy
from koopmanrl.training.learner import Learner, Report
from koopmanrl.training.warm_start import WarmStart, adopted

# Kept back for episodes of the earlier policy and the new one from the same starts: this share of the budget, within
# so many episodes in all, but never more than half.
_PLAYOFF_SHARE = 0.25
_PLAYOFF_EPISODES = (4, 60)
_LONE_MARGIN = 0.1  # of a typical episode's cost: the lead that is needed where one episode must decide


@checkpointed
class Continuation(Learner):
    _inner: Learner
    _outcome: State
    _chosen: StoredPolicy | None

    def __init__(
        self,
        settings: AgentSettings,
        simulator: Simulator | None,
        warm_start: WarmStart,
        build: Callable[[Any, WarmStart], Learner],
    ) -> None:
        # Under the earlier run's seed, it would meet the very same starts and noise again.
        self._seed = draw_seed(stream(settings.seed, "successor", len(warm_start.data or ())))
        changes: dict[str, Any] = {"seed": self._seed}
        self._simulator = simulator
        self._episodes = 0
        if simulator:
            warm_start = adopted(warm_start, simulator, settings.total_timesteps, stream(self._seed, "pricing"))
        warm_start = replace(warm_start, same_cost=warm_start.same_cost and warm_start.same_goal)
        if simulator and warm_start.same_cost:
            affordable = settings.total_timesteps / simulator.episode_steps
            episodes = int(min(np.clip(_PLAYOFF_SHARE * affordable, *_PLAYOFF_EPISODES), affordable / 2))
            self._episodes = episodes if episodes > 1 else 0
            changes["total_timesteps"] = settings.total_timesteps - self._episodes * simulator.episode_steps
        if warm_start.data:
            changes["num_starts"] = 0
        self._warm_start = warm_start
        self._inner = build(replace(settings, **changes), warm_start)
        self._outcome = {
            "kept": "earlier" if warm_start.same_cost else "new",
            "compared": None,
            "playoff_steps": 0,
        }
        self._chosen = warm_start.policy if warm_start.same_cost else None  # in place of the inner learner's own
        self._follow()

    def _follow(self) -> None:
        inner = self._inner
        self.done = inner.done
        self.total = inner.total
        self.unit = inner.unit
        self.env_steps = inner.env_steps + self._outcome["playoff_steps"]

    def after_restore(self) -> None:
        self._follow()

    def advance(self) -> Report:
        report = self._inner.advance()
        if self._inner.done >= self._inner.total:
            self._choose()
        self._follow()
        return report

    def _choose(self) -> None:
        inner = self._inner
        earlier = self._warm_start.policy
        own = inner.predicted_cost(inner.policy())
        if own is not None and (predicted := inner.predicted_cost(earlier)) is not None:
            self._decide("in the model", inner.policy(), predicted, own)
        elif self._episodes:
            self._play_off(inner.policy())
        elif self._simulator and self._warm_start.same_cost:
            warn(
                "these steps are too few to show that a new policy is better, so the earlier one is kept. A later run "
                f"can start from them. A comparison needs a total_timesteps of {4 * self._simulator.episode_steps:,}."
            )
        else:
            self._outcome["kept"] = "new"
            self._chosen = None

    def _play_off(self, new: Policy) -> None:
        """The new policy must lead by about a standard error."""
        from scipy.special import ndtr, stdtrit

        policies = [self._warm_start.policy, new]
        count = self._episodes // len(policies)
        played = np.array([[self._episode(policy, number) for number in range(count)] for policy in policies])
        costs = played[..., 0]
        self._outcome["playoff_steps"] = int(played[..., 1].sum())
        if not np.isfinite(costs).all():
            margin = 0.0
        elif count > 1:
            margin = stdtrit(count - 1, ndtr(1)) * np.std(costs[1] - costs[0], ddof=1) / np.sqrt(count)
        else:
            data = self._inner.seen_data()
            margin = _LONE_MARGIN * max(abs(costs[0, 0]), abs(data.cost.mean()) * played[0, 0, 1] if data else 0.0)
        self._decide(f"on {count} episode(s) each", new, costs[0].mean(), costs[1].mean(), margin)

    def _decide(self, how: str, new: Policy, earlier_cost: float, new_cost: float, margin: float = 0.0) -> None:
        better = new_cost + margin < earlier_cost
        self._chosen = new if better else self._warm_start.policy
        self._outcome |= {"kept": "new" if better else "earlier", "compared": how}
        for name, cost in (("earlier_cost", earlier_cost), ("new_cost", new_cost)):
            self._outcome[name] = float(cost) if np.isfinite(cost) else None

    def _episode(self, policy: Policy, number: int) -> tuple[float, int]:
        """Its cost and its steps."""
        assert self._simulator is not None
        try:
            run = self._simulator.episodes(policy.controller(), 1, stream(self._seed, "playoff", number))
        except BadReadings:
            raise
        except (DivergedError, UnpricedState):
            return np.inf, self._simulator.episode_steps
        finally:
            policy.reset()
        return float(run.cost.sum()), len(run)

    def policy(self) -> Policy:
        return self._chosen or self._inner.policy()

    def runners_up(self) -> list[Policy]:
        return [self._inner.policy(), *self._inner.runners_up(), self._warm_start.policy]

    def fitted_tensor(self) -> KoopmanTensor | None:
        return self._inner.fitted_tensor()

    def model(self) -> Model | None:
        return self._inner.model()

    def seen_data(self) -> Transitions | None:
        return self._inner.seen_data()

    def facts(self) -> dict[str, Any]:
        facts = dict(self._inner.facts())
        outcome = self._outcome
        if outcome["playoff_steps"] or outcome["kept"] == "earlier":  # the inner learner speaks of its own choice
            in_the_model = outcome["compared"] == "in the model"
            facts["predicted_cost"] = outcome["earlier_cost"] if in_the_model else None
            facts |= {"rests_at": None} if "logs" in facts else {"trial": None} if facts.get("by_trials") else {}
        return facts | {"start": {"steps": self._simulator.inherited if self._simulator else None, **outcome}}
