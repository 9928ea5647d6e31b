"""Settings under which each agent runs in a second or two."""

_SAC = {"total_timesteps": 500, "learning_starts": 120, "hidden_size": 16, "batch_size": 16}
_ROUNDS = {
    "num_rounds": 3,
    "round_iterations": 1,
    "num_starts": 30,
    "local_features": 20,
    "return_steps": 20,
    "tolerance": 0,
}
QUICK = {
    "sakc paper": {"preset": "paper", "num_paths": 10, **_SAC},
    "skvi paper": {"preset": "paper", "num_paths": 10, "num_training_epochs": 5, "total_timesteps": 2000},
    "sakc default": {**_ROUNDS, "total_timesteps": 700, "actor_steps": 3},
    "skvi default": {**_ROUNDS, "total_timesteps": 700},
    "sac_q": _SAC,
    "sac_v": _SAC,
    "reinforce": {"total_timesteps": 700, "hidden_size": 16},
    "lqr": {"total_timesteps": 2000},
}
_TRIALS = {"trials": True, "total_timesteps": 800}
ONLINE = {
    "sakc online": {**_TRIALS, "trial_updates": 0.0012},
    "skvi online": {**_TRIALS, "trial_updates": 0.0012},
}


def words(name, **changes):
    """The command line of a quick run."""
    return [
        name.split()[0],
        *(str(word) for key, value in ((QUICK | ONLINE)[name] | changes).items() for word in (f"--{key}", value)),
    ]
