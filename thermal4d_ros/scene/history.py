"""Past generations of flames and movers: the newest in memory, the rest in time-indexed files."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np
import torch

from thermal4d_ros.core.sources import Emitter
from thermal4d_ros.scene import keys
from thermal4d_ros.scene.digests import digest, thinned
from thermal4d_ros.scene.flames import Transients
from thermal4d_ros.scene.gaussians import Table
from thermal4d_ros.scene.generation import Generation
from thermal4d_ros.scene.movers import Movers
from thermal4d_ros.scene.tensor_files import read_tensors, write_tensors

_CHUNK = 32  # generations
STAMP_SLACK_S = 1e-5
"""Stamps given as float seconds are this much off at worst."""


class Chunk(NamedTuple):
    """A file of generations, and the time from which it answers."""

    start_s: float
    path: Path


def own_folder(parent: Path | None) -> Path | None:
    """A new folder for a history, so that a new model never finds the old one's flames."""
    return Path(mkdtemp(dir=parent)) if parent else None


class History:
    """Answers which generation stood at a time, in bounded memory."""

    def __init__(self, device: torch.device, chunks: Sequence[Chunk] = ()) -> None:
        self.folder: Path | None = None
        """Where old generations go. With none, only digests of them are kept."""
        self._device = device
        self._chunks = list(chunks)
        self._digests: list[Generation] = []
        self._recent: list[Generation] = []
        self._opened: tuple[Path, list[Generation]] | None = None

    def append(self, generation: Generation) -> None:
        """Add the newest generation. One that is not the newest starts the history again."""
        newest = self.at(float("inf"))
        if newest is not None and generation.birth_s < newest.birth_s:
            self._chunks, self._digests, self._recent = [], [], []
        self._recent.append(generation)
        if len(self._recent) == 2 * _CHUNK:
            old, self._recent = self._recent[:_CHUNK], self._recent[_CHUNK:]
            if self.folder:
                self._chunks.append(_write(self.folder, self._digests + old))
                self._digests = []
            else:
                self._digests = thinned([*self._digests, digest(old)])

    def at(self, time_s: float) -> Generation | None:
        """The last generation born by a time, or the first of all. None if there is none."""
        time_s += STAMP_SLACK_S
        generations = self._digests + self._recent
        if self._chunks and not (generations and generations[0].birth_s <= time_s):
            index = bisect_right(self._chunks, time_s, key=lambda chunk: chunk.start_s)
            path = self._chunks[max(index - 1, 0)].path
            if self._opened is None or self._opened[0] != path:
                self._opened = path, _read(path, self._device)
            generations = self._opened[1]
        if not generations:
            return None
        index = bisect_right(generations, time_s, key=lambda generation: generation.birth_s)
        return generations[max(index - 1, 0)]

    def rewrite(self, change: Callable[[Generation], Generation], folder: Path | None) -> None:
        """Replace every generation. Those in files go to new files in `folder`, or beside them."""
        self._chunks = [
            _write(folder or c.path.parent, [change(g) for g in _read(c.path, self._device)])
            for c in self._chunks
        ]
        self._recent = [change(generation) for generation in self._recent]

    def chunks(self, folder: Path) -> list[Chunk]:
        """The whole history as files. What is still in memory is written to `folder`."""
        # Cut where `append` will, so that the next save finds the older part already there.
        parts = self._digests + self._recent[:_CHUNK], self._recent[_CHUNK:]
        return self._chunks + [_write(folder, part) for part in parts if part]

    @property
    def files(self) -> list[Path]:
        """Those that it may yet read."""
        return [chunk.path for chunk in self._chunks]


def _emitter_notes(emitter: Emitter) -> dict[str, Any]:
    return {
        name: np.asarray(value).tolist()
        for name, value in keys.saved(emitter, keys.EMITTER).items()
    }


def _emitter(notes: dict[str, Any]) -> Emitter:
    parts: dict[str, Any] = {k: np.array(v) if isinstance(v, list) else v for k, v in notes.items()}
    parts["range_interval_m"] = notes["range_interval_m"] and tuple(notes["range_interval_m"])
    return Emitter(**keys.loaded(parts, keys.EMITTER))


def _write(folder: Path, generations: Sequence[Generation]) -> Chunk:
    notes = [
        {
            "birth_s": generation.birth_s,
            "lifespan_s": generation.lifespan_s,
            "forgotten": generation.forgotten,
            "transients": len(generation.transients),
            "movers": len(generation.movers),
            "emitters": [_emitter_notes(emitter) for emitter in generation.emitters],
            "remembered": [_emitter_notes(emitter) for emitter in generation.remembered],
            "last_seen_s": generation.last_seen_s,
        }
        for generation in generations
    ]
    tensors = keys.saved(
        Transients.join([g.transients for g in generations]), keys.FLAMES, "transients."
    )
    tensors |= keys.saved(Movers.join([g.movers for g in generations]), keys.MOVERS, "movers.")
    return Chunk(generations[0].birth_s, write_tensors(folder, tensors, notes))


def _read(path: Path, device: torch.device) -> list[Generation]:
    tensors, notes = read_tensors(path, device)

    def tables(layer: str, kind: type[Table], names: keys.Keys) -> list[Table]:
        table = kind(**keys.loaded(tensors, names, f"{layer}."))
        parts = torch.arange(len(table), device=device).split([note[layer] for note in notes])
        return [table[rows] for rows in parts]

    return [
        Generation(
            note["birth_s"],
            note["lifespan_s"],
            transients,
            movers,
            tuple(map(_emitter, note["emitters"])),
            tuple(map(_emitter, note["remembered"])),
            note["forgotten"],
            tuple(note.get("last_seen_s", ())),
        )
        for note, transients, movers in zip(
            notes,
            tables("transients", Transients, keys.FLAMES),
            tables("movers", Movers, keys.MOVERS),
            strict=True,
        )
    ]
