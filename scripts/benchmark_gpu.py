"""Time the agents with networks on the CPU and on a GPU, and check that runs on the GPU repeat bit for bit."""

import time
from typing import Any

import numpy as np

import koopmanrl

SAC: dict[str, Any] = {"preset": "paper", "learning_starts": 200, "total_timesteps": 1200}
AGENTS: dict[str, dict[str, Any]] = {"sakc": SAC, "sac_q": SAC, "sac_v": SAC, "reinforce": {"total_timesteps": 10_000}}
DEVICES: dict[str, dict[str, Any]] = {
    "CPU": {},
    "--cuda": {"cuda": True},
    "deterministic": {"cuda": True, "torch_deterministic": True},
}
STATES = np.random.default_rng(0).uniform(-5, 5, (100, 3))

if __name__ == "__main__":
    print("| Agent | Device | Seconds, second run | Repeats | Largest difference from the CPU's actions |")
    for agent, settings in AGENTS.items():
        for device, flags in DEVICES.items():
            actions = []
            for _ in range(2):
                started = time.perf_counter()
                actions.append(koopmanrl.train(agent, **settings | flags).policy.act(STATES))
            if not flags:
                reference = actions[0]
            seconds, repeats = time.perf_counter() - started, np.array_equal(actions[0], actions[1])
            print(f"| {agent} | {device} | {seconds:.1f} | {repeats} | {np.abs(actions[0] - reference).max():.2g} |")
