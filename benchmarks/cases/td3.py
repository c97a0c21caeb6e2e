"""TD3 on MuJoCo, end to end, at the sizes of the SAC cases."""

from benchmarks.cases.sac import measure_peer, measure_replaykit
from benchmarks.harness import Case, Side

WORK = "TD3 on HalfCheetah, 256×256, batch 256"
TD3 = {"agent": "td3"}
PEERS = [
    Side("SBX", measure_peer, TD3 | {"library": "sbx"}, peer="sb3"),
    Side("Stable-Baselines3", measure_peer, TD3 | {"library": "stable_baselines3"}, peer="sb3"),
]
CASES = [
    Case(
        "td3-pack",
        WORK,
        "steps",
        Side("pack of 8, default precision", measure_replaykit, {**TD3, "runs": 8}),
        PEERS,
    ),
    Case(
        "td3-alone",
        WORK,
        "steps",
        Side("one run, default precision", measure_replaykit, {**TD3, "runs": 1}),
        PEERS,
    ),
    Case(
        "td3-small",
        "TD3 on Walker2d, 64×64, batch 64, float32",
        "steps",
        Side(
            "pack of 8", measure_replaykit, {**TD3, "runs": 8, "precision": "float32", "size": 64}
        ),
        [Side("SBX", measure_peer, {**TD3, "library": "sbx", "size": 64}, peer="sb3")],
    ),
]
