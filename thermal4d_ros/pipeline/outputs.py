"""The live thread that publishes fields and views, so that training need not stop for them."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.sources import HeatSources
from thermal4d_ros.pipeline.products import Sink
from thermal4d_ros.pipeline.timing import Stopwatch, jumped_back
from thermal4d_ros.pipeline.views import Viewpoints
from thermal4d_ros.turns import FIELDS, turn

if TYPE_CHECKING:
    from thermal4d_ros.scene.scene import Scene


class Model(NamedTuple):
    """A copy of the scene that is no longer trained."""

    scene: "Scene"
    epoch: int
    loaded: bool = False


class Outlook(NamedTuple):
    """The views at one set of frames."""

    viewpoints: Viewpoints
    stamp_ns: int
    epoch: int


class Outputs:
    """Publishes from the newest model and outlook, and passes over any that it has no time for.

    Args:
        on_sources: gets the model's heat sources, and their epoch.
        stage: a context that takes care of failures.
    """

    def __init__(
        self,
        config: Config,
        sink: Sink,
        stopwatch: Stopwatch,
        on_sources: Callable[[HeatSources, int], None],
        stage: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.config = config
        """Any thread may replace it."""
        self._hot_k, self._sink, self._stopwatch = config.hazard.hot_k, sink, stopwatch
        self._on_sources, self._stage = on_sources, stage
        self._changed = threading.Condition()  # guards all that follows
        self._model: Model | None = None
        self._outlook: Outlook | None = None
        self._news = self._closed = False
        self._thread = threading.Thread(target=self._run, name="outputs", daemon=True)
        self._thread.start()

    def show(self, model: Model | None = None, outlook: Outlook | None = None) -> None:
        """Replace either, and return at once."""
        with self._changed:
            self._model, self._outlook = model or self._model, outlook or self._outlook
            self._news = self._model is not None
            self._changed.notify()

    def close(self, timeout_s: float | None) -> None:
        """Publish what is new, and stop."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(timeout_s)

    def _next(self) -> tuple[Model, Outlook | None] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._news or self._closed)
            news, self._news = self._news, False
            return (self._model, self._outlook) if news and self._model else None

    def _run(self) -> None:
        shown: Model | None = None
        while news := self._next():
            # Only now, since the detector must not wait for torch to load.
            from thermal4d_ros.pipeline.publishing import Publishing
            from thermal4d_ros.render.device import budget_threads

            model, outlook = news
            if shown is None:
                budget_threads(1)
            if shown is None or _starts_afresh(shown, model):
                publishing = Publishing(self.config, self._sink, self._stopwatch)
            publishing.reconfigure(self.config)
            if (hot_k := self.config.hazard.hot_k) != self._hot_k:
                model.scene.basis = replace(model.scene.basis, hot_k=hot_k)
            fresh, shown = model is not shown, model
            with self._stage(), turn(FIELDS):
                if fresh and model.loaded:
                    publishing.loaded(model.scene)
                elif fresh and (sources := publishing.fields(model.scene)):
                    self._on_sources(sources, model.epoch)
                if outlook and outlook.epoch == model.epoch and not model.loaded:
                    publishing.views(model.scene, outlook.viewpoints, outlook.stamp_ns)


def _starts_afresh(old: Model, new: Model) -> bool:
    return new.epoch != old.epoch or jumped_back(old.scene.stamp_ns, new.scene.stamp_ns or 0)
