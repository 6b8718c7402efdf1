"""The stages on their own threads, so that neither the caller nor safety waits for training."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.hazard.sources import HeatSources
from thermal4d_ros.pipeline.jumps import MapJumps
from thermal4d_ros.pipeline.outputs import Model, Outlook, Outputs
from thermal4d_ros.pipeline.products import Sink, Stats
from thermal4d_ros.pipeline.screening import Screening
from thermal4d_ros.pipeline.timing import Stopwatch, jumped_back, newest_ns
from thermal4d_ros.pipeline.views import ViewPlacer
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.sensing.transforms import TransformTree
from thermal4d_ros.turns import FRAMES, turn

if TYPE_CHECKING:
    from thermal4d_ros.pipeline.modelling import Modelling
    from thermal4d_ros.scene.scene import Scene

Result = TypeVar("Result")

MAX_UNSCREENED_SETS = 32
MAX_CALLS = 16
_log = logging.getLogger(__name__)


class _Job(NamedTuple):
    frames: Sequence[Frame]
    epoch: int
    """Counts resets, so that nothing made before one is used after it."""
    skipped: Sequence[Frame] = ()
    """The set just before, if training passed over it."""


class LivePipeline:
    """A detector thread that sees every set, a worker that trains on the newest, and the outputs.

    Call `submit` from one thread; the rest from any. A stage that fails is logged, shows in
    `stats` and is tried again on the next frames.
    """

    def __init__(
        self,
        config: Config,
        sink: Sink,
        *,
        history_dir: Path | None = None,
        has_floor: bool = True,
        stopwatch: Stopwatch | None = None,
        head_start_s: float = 0.0,
    ) -> None:
        self.ready: Future[Modelling] = Future()
        """Done once the kernels are compiled. Its result is the worker's alone until `close`."""
        self.first_failure: Exception | None = None
        self._config = config
        self._sink = sink
        self._stopwatch = stopwatch or Stopwatch()
        self._placer = ViewPlacer(config, has_floor)
        self._jumps = MapJumps(config)
        self._head_start_s, self._first_screened = head_start_s, threading.Event()
        self._changed = threading.Condition()  # guards all that follows
        self._stats = Stats()
        self._errors: dict[str, str] = {}
        self._failures: dict[str, int] = {}
        self._unscreened: deque[_Job] = deque()
        self._untrained: _Job | None = None
        self._calls: deque[tuple[Callable[[Modelling], Any], Future[Any]]] = deque()
        self._model_sources: deque[HeatSources] = deque(maxlen=4)
        self._detected: HeatSources | None = None
        self._epoch = 0
        self._closed = False
        self._model_epoch = 0  # the worker's own
        self._outputs = Outputs(
            config, sink, self._stopwatch, self._keep_sources, lambda: self._stage("outputs")
        )
        self._threads = (
            threading.Thread(target=self._detect, name="detector", daemon=True),
            threading.Thread(
                target=self._work, args=(history_dir, has_floor), name="model", daemon=True
            ),
        )
        for thread in self._threads:
            thread.start()

    @property
    def stats(self) -> Stats:
        """The state now."""
        with self._changed:
            warnings = [*self._stats.warnings]
            if not self.ready.done():
                warnings.append("the model is starting")
            if self._stats.frames_undone:
                warnings.append(f"training undid {self._stats.frames_undone} frames: see the log")
            # A stage that fails now and then must not look healthy in between.
            warnings += [f"{stage} failures so far: {n}" for stage, n in self._failures.items()]
            return replace(
                self._stats, warnings=tuple(warnings), errors=tuple(self._errors.values())
            )

    def submit(self, frames: Sequence[Frame], transforms: TransformTree | None = None) -> None:
        """Queue one matched set, and return at once. `transforms` is read here and not kept."""
        viewpoints, stamp_ns = self._placer.place(frames, transforms), newest_ns(frames)
        with self._changed:
            if self._closed:
                return
            known = *[*self._model_sources][-1:], self._detected
            leapt = self._jumps.check(transforms, stamp_ns, known)
            if leapt or jumped_back(self._stats.received_stamp_ns, stamp_ns):
                self._start_epoch()
            if len(self._unscreened) == MAX_UNSCREENED_SETS:
                self._count("frames_unscreened", len(self._unscreened.popleft().frames))
            waiting = self._untrained
            skipped = waiting.frames if waiting and waiting.epoch == self._epoch else ()
            seeing = [frame for frame in frames if not frame.blind]
            self._count("frames_skipped", len(frames) - len(seeing))
            if seeing:
                self._skip_untrained()
                self._untrained = _Job(seeing, self._epoch, skipped)
            self._unscreened.append(_Job(frames, self._epoch))
            self._count("frames_received", len(frames))
            self._stats = replace(
                self._stats,
                received_stamp_ns=stamp_ns,
                radiometric=all(frame.radiometric for frame in frames),
                warnings=viewpoints.warnings,
            )
            self._outputs.show(outlook=Outlook(viewpoints, stamp_ns, self._epoch))
            self._changed.notify_all()
        if notice := self._jumps.notice(stamp_ns):
            self._sink.heat_sources(notice)

    def reconfigure(self, config: Config) -> None:
        """Give the detector and the outputs other thresholds and rates. Training keeps its own."""
        self._config = self._outputs.config = config

    def call(self, function: Callable[["Scene"], Result]) -> Future[Result]:
        """Run `function(scene)` on the worker, between two sets of frames."""
        return self._queue(lambda modelling: function(modelling.reconstructor.scene))

    def reset(self) -> Future[None]:
        """Forget the model."""
        return self._queue(lambda modelling: self._restart(modelling, None))

    def load(self, scene: "Scene") -> Future[None]:
        """Replace the model, and train on from there."""
        return self._queue(lambda modelling: self._restart(modelling, scene))

    def close(self, timeout_s: float | None = None) -> None:
        """Finish what is queued, and stop the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join(timeout_s)
        self._outputs.close(timeout_s)

    def _queue(self, function: Callable[["Modelling"], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        with self._changed:
            if self._closed:
                future.set_exception(InputError("the pipeline is closed"))
            elif len(self._calls) == MAX_CALLS:
                future.set_exception(InputError(f"busy: {MAX_CALLS} requests are waiting already"))
            else:
                self._calls.append((function, future))
                self._changed.notify_all()
        return future

    def _detect(self) -> None:
        screening, epoch = None, 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unscreened or self._closed)
                if not self._unscreened:
                    return
                job = self._unscreened.popleft()
                model_sources = tuple(self._model_sources) if job.epoch == self._epoch else ()
            with self._stage("detector"), turn(FRAMES):
                if (
                    screening is None
                    or job.epoch != epoch
                    or screening.config.hazard != self._config.hazard
                ):
                    screening = Screening(self._config, self._sink, self._stopwatch)
                    epoch = job.epoch
                self._count("frames_screened", screening.screen(job.frames, model_sources))
                self._detected = screening.latest
            self._first_screened.set()

    def _work(self, history_dir: Path | None, has_floor: bool) -> None:
        try:
            # Loading torch holds the GIL for seconds, so the first map goes first.
            self._first_screened.wait(self._head_start_s)
            from thermal4d_ros.pipeline.lean import for_live, trains_apart
            from thermal4d_ros.pipeline.modelling import Modelling

            config = for_live(self._config)
            self._steps = config.training.live_steps_per_frame
            apart = trains_apart(self._config)
            self.ready.set_result(Modelling(config, self._stopwatch, history_dir, has_floor, apart))
        except Exception as error:
            self._fail("model start", error)
            self.ready.set_exception(error)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._untrained or self._closed)
                waiting = len(self._calls)
                if not waiting and self._untrained is None:
                    break
            # Only those that wait now, so that a stream of requests cannot starve training.
            for _ in range(waiting):
                self._answer()
            with self._changed:
                if self.ready.exception():
                    self._skip_untrained()
                job, self._untrained = self._untrained, None
            if job is not None:
                with self._stage("model"):
                    self._train(self.ready.result(), job)
        if not self.ready.exception():
            self.ready.result().close()

    def _answer(self) -> None:
        with self._changed:
            function, future = self._calls.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(self.ready.result()))
            except Exception as error:
                future.set_exception(error)

    def _train(self, modelling: "Modelling", job: _Job) -> None:
        if job.epoch != self._model_epoch:
            modelling.restart()
            self._model_epoch = job.epoch
        if not modelling.train(job.frames, self._steps, job.skipped):
            self._count("frames_undone", len(job.frames))
            return
        self._count("frames_trained", len(job.frames))
        self._describe(modelling)
        self._outputs.show(Model(modelling.reconstructor.scene.present(), job.epoch))

    def _keep_sources(self, sources: HeatSources, epoch: int) -> None:
        with self._changed:
            if epoch == self._epoch:
                self._model_sources.append(sources)

    def _restart(self, modelling: "Modelling", scene: "Scene | None") -> None:
        modelling.restart(scene)
        with self._changed:
            self._start_epoch()
            self._skip_untrained()
            self._stats = replace(self._stats, received_stamp_ns=None)
            self._model_epoch = self._epoch
        self._describe(modelling)
        self._outputs.show(Model(modelling.reconstructor.scene.present(), self._model_epoch, True))

    def _describe(self, modelling: "Modelling") -> None:
        scene = modelling.reconstructor.scene
        gaussians, stamp_ns = dict(scene.gaussian_counts), scene.stamp_ns
        with self._changed:
            self._stats = replace(self._stats, gaussians=gaussians, trained_stamp_ns=stamp_ns)

    def _start_epoch(self) -> None:
        self._epoch += 1
        self._model_sources.clear()
        self._count("resets", 1)

    def _skip_untrained(self) -> None:
        if self._untrained is not None:
            self._count("frames_skipped", len(self._untrained.frames))
            self._untrained = None

    def _count(self, counter: str, more: int) -> None:
        with self._changed:
            self._stats = replace(self._stats, **{counter: getattr(self._stats, counter) + more})

    @contextmanager
    def _stage(self, stage: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(stage, error)
        else:
            with self._changed:
                self._errors.pop(stage, None)

    def _fail(self, stage: str, error: Exception) -> None:
        message = f"{stage} failed: {type(error).__name__}: {error}"
        with self._changed:
            new = stage not in self._errors
            self._errors[stage] = message
            self._failures[stage] = self._failures.get(stage, 0) + 1
            self.first_failure = self.first_failure or error
        if new and not isinstance(error, InputError):
            _log.error(message, exc_info=error)
