"""What a model of measured logs has to say of itself."""

from typing import Any

import numpy as np

from koopmanrl.core.errors import warn
from koopmanrl.models.model import Model

_HARDLY_BETTER = 0.9


def warn_if_poor(model: Model) -> None:
    assert model.forecasts is not None
    ours, still = (model.forecasts.errors[name] for name in ("model", "no_change"))
    # Long forecasts of an unstable plant drift off however good the model is, so one good horizon is enough.
    poor = np.asarray((ours > _HARDLY_BETTER * still).all(axis=0) & still.any(axis=0))
    if names := [repr(name) for name, bad in zip(model.state_names, poor, strict=True) if bad]:
        warn(
            f"the model forecasts {', '.join(names)} hardly better than no change, or worse. Check that the columns "
            "hold all that drives the system, and that --episode or --time marks every restart."
        )


def findings(model: Model) -> dict[str, Any]:
    """For a summary: the dead time of each input, and how many constant loads the logs were under."""
    dead_time = model.dead_time or (0,) * len(model.action_names)
    return {
        "dead_time": dict(zip(model.action_names, dead_time, strict=True)),
        "latent_states": model.latent_states,
        "loads": model.choice and model.choice.loads,
    }


def log_facts(model: Model, rows: int) -> dict[str, Any]:
    about = {
        "dictionary": model.description,
        "relative_error": model.error,
        "noisy": bool((model.prompt or model).noise),
    }
    return {"model": about, "logs": {"rows": rows, "history": (model.prompt or model).history, **findings(model)}}
