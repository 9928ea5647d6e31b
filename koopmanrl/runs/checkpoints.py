"""Reading a run's checkpoint and its warm start, in today's layout whichever release stored them."""

from pathlib import Path

from koopmanrl.core import storage
from koopmanrl.core.checkpoint import rebuilt
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.models.fitting import with_noise
from koopmanrl.models.model import Model
from koopmanrl.training.warm_start import WarmStart


def stored_checkpoint(path: Path) -> State | None:
    return storage.load(path, {"checkpoint": _checkpoint}) if path.exists() else None


def stored_warm_start(path: Path) -> WarmStart:
    state = storage.load(path, {"start": dict})
    if "best" in (old := state["learner"]):
        state["learner"] = old | {"policy": old["best"], "model": _model(old) if "model" in old else None}
    start: WarmStart = rebuilt(WarmStart, state)
    return start


def _checkpoint(saved: State) -> State:
    if saved["config"]["format_version"] >= 3:
        return saved
    training = saved["training"]
    on_logs = bool(saved["config"].get("data"))
    old = training["learner"]
    training["episodes"] = [(int(step), value, int(length)) for step, value, length in training["episodes"].tolist()]
    if simulator := training.get("simulator"):
        simulator["screen"]["seen"] = simulator["screen"]["seen"][:, :-1]  # the last column was the reward's
    elif not on_logs:  # format 1 counted only the steps that were learnt from
        counts = [old["env_steps"], 0]
        training["simulator"] = {"link": {"all": counts, "unwritten": counts, "position": 0, "draws_noise": False}}

    if episode := old.get("episodes"):
        episode.update(zip(("length", "return", "reward", "blind"), episode.get("progress", ()), strict=False))
    old.setdefault("done", 1)  # a design from logs is made in one piece
    old.setdefault("policy", old.get("best") or training["policy"])
    learner = _loop(old, saved["config"]) if "data" in old or "experience" in old else old
    if "succession" in old:
        learner = {"inner": learner, "outcome": old["succession"], "chosen": old["chosen"]}
    return saved | {"training": training | {"learner": learner}}


def _loop(old: State, config: State) -> State:
    """From the one flat tree that each learner had. Of a run by trials, only the steps and the policy carry over."""
    method: State = {
        name: old[name] for name in ("done", "facts", "tensor", "units", "accurate", "policy") if name in old
    }
    if seen := old.get("experience"):
        method |= {"source": {"starts": seen["starts"]}}
        extra_resets = len(seen["starts"])
        if not old["by_trials"]:
            method["policy"] = old["contest"]["champion"]
    else:
        seen = old
        source = {"known": old["source"], "data": old["data"]} if config.get("data") else old["source"]
        agent = {"latest": old["latest"], "starts": old["pool"]} if "pool" in old else {}
        method |= {"source": source | {"starts": old["starts"]}, "agent": agent, "model": _model(old)}
        extra_resets = 0 if "succession" in old else max(0, len(old["starts"]) - config["num_paths"])
    return {
        "done": old["done"],
        "env_steps": old["env_steps"],
        "replay": None if config.get("data") else {"parts": [seen["data"]], "extra_resets": extra_resets},
        "method": method,
        "online_because": old.get("by_trials"),
    }


def _model(old: State) -> State:
    if "model" in old:
        return dict(old["model"], tensor=old["tensor"])
    # Format 1 has only the tensor, and what was known of a log.
    known = {"history": 1, "state_names": (), "action_names": (), "dt": None} | old["source"]
    known |= {"tensor": old["tensor"], "error": old["facts"]["model"]["relative_error"]}
    return with_noise(Model.from_state(known), Transitions(**old["data"])).to_state()
