"""Readable axis names for the columns and tags of training logs."""

_COLUMNS_BY_AXIS_NAME = {
    "Environment steps": (
        *("step", "steps", "timestep", "timesteps", "global_step", "env_step", "env_steps"),
        *("total_steps", "total_timesteps", "time/total_timesteps"),
    ),
    "Frames": ("frame", "frames"),
    "Episodes": ("episode", "episodes"),
    "Updates": ("update", "updates"),
    "Evaluation return": ("eval_return", "eval/mean_reward", "eval/episodic_return"),
    "Training return": ("train_return", "rollout/ep_rew_mean", "charts/episodic_return"),
    "Episode return": ("r", "episode_return", "episodic_return", "episode_reward"),
    "Largest |Q|": ("max_abs_q",),
}
_AXIS_NAMES = {column: name for name, group in _COLUMNS_BY_AXIS_NAME.items() for column in group}
_ACRONYMS = {"q", "td", "kl", "auc", "iqm", "fps"}


def format_axis_name(column: str) -> str:
    """Return `Evaluation return` for `eval_return`, `TD error` for `td_error`, and so on."""
    if name := _AXIS_NAMES.get(column.lower()):
        return name
    words = column.replace("_", " ").replace("/", " / ").split()
    name = " ".join(word.upper() if word in _ACRONYMS else word for word in words)
    return name[:1].upper() + name[1:]
