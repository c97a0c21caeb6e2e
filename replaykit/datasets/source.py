"""A dataset on this machine, identified by its content."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from replaykit.datasets.episodes import Dataset, Episode, iter_arrays
from replaykit.datasets.saved_buffer import read_saved_buffer
from replaykit.errors import UsageError, import_optional


class DataSource(str):
    """The digest of the episodes at `path`. As a setting, only the digest enters the run id."""

    path: Path

    @classmethod
    def locate(cls, location: Any) -> Self:
        """The source at a saved buffer's path, a Minari dataset's directory, or its local id."""
        if isinstance(location, cls):
            return location
        if not isinstance(location, str | os.PathLike):
            raise UsageError("must be the path of a saved ReplayBuffer, or a local Minari dataset")
        path = _resolve_path(location)
        files = [path] if path.is_file() else sorted(path.rglob("*"))
        stamps = tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
        source = cls(_compute_digest(path, stamps))
        source.path = path
        return source

    def read(self) -> Dataset:
        """The data. Its `episodes` raise a UsageError at their end if the content has changed."""
        dataset = _read_dataset(self.path)

        def iter_verified_episodes() -> Iterator[Episode]:
            hasher = hashlib.blake2b(digest_size=8)
            for episode in dataset.episodes:
                _hash_episode(hasher, episode)
                yield episode
            if f"data-{hasher.hexdigest()}" != self:
                raise UsageError(f"{self.path} has changed since the run was defined")

        return dataset._replace(episodes=iter_verified_episodes())


def _resolve_path(location: str | os.PathLike[str]) -> Path:
    path = Path(location).expanduser().resolve()
    if path.is_file():
        return path
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    for directory in (path / "data", path, root / location / "data"):
        if (directory / "metadata.json").is_file():
            return directory
    raise UsageError(
        f"there is no file {path}, and no Minari dataset there or in {root}. Nothing is downloaded"
    )


@cache
def _compute_digest(path: Path, file_stamps: tuple[Any, ...]) -> str:
    """`file_stamps` only invalidates the cache."""
    hasher = hashlib.blake2b(digest_size=8)
    for episode in _read_dataset(path).episodes:
        _hash_episode(hasher, episode)
    return f"data-{hasher.hexdigest()}"


def _hash_episode(hasher: Any, episode: Episode) -> None:
    for name, array in iter_arrays(tuple(episode)):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)


def _read_dataset(path: Path) -> Dataset:
    def guard[T](items: Iterable[T]) -> Iterator[T]:
        try:
            yield from items
        except UsageError, MemoryError:
            raise
        except Exception as error:  # Readers fail on damaged files with many types.
            kind = "saved ReplayBuffer" if path.is_file() else "Minari dataset"
            raise UsageError(f"{path} is not a readable {kind}: {error!r}") from error

    (dataset,) = guard(map(read_saved_buffer if path.is_file() else _read_minari, [path]))
    return dataset._replace(episodes=guard(dataset.episodes))


def _read_minari(path: Path) -> Dataset:
    if (
        not {"observation_space", "action_space"}
        <= json.loads((path / "metadata.json").read_bytes()).keys()
    ):
        # Minari would create the environment that the file names, which can run any code.
        raise UsageError(f"{path} does not record its observation_space and action_space")
    dataset = import_optional("minari", "minari").MinariDataset(path)
    episodes = (
        Episode(e.observations, e.actions, e.rewards, np.asarray(e.terminations, bool))
        for e in dataset.iterate_episodes()
        if len(e.rewards)
    )
    return Dataset(episodes, dataset.observation_space, dataset.action_space)
