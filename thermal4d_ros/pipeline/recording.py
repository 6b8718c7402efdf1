"""What the `hazard` node adds to a live pipeline, for a recording."""

import threading

from thermal4d_ros.config import Config
from thermal4d_ros.hazard.grid import Grid, HazardMap
from thermal4d_ros.hazard.sources import HeatSources, sender_name
from thermal4d_ros.pipeline.products import Fields, RecordingSink, RenderedView, Stats
from thermal4d_ros.pipeline.timing import Pace, Stopwatch, jumped_back


class Recording:
    """A sink that passes everything on, and adds the grids and the diagnostics in data time."""

    def __init__(self, config: Config, sink: RecordingSink, stopwatch: Stopwatch) -> None:
        self._config = config
        self._sink = sink
        self._stopwatch = stopwatch
        self._lock = threading.Lock()
        self._map: HazardMap | None = None
        self._grids_pace = Pace(config.hazard.rate_hz)
        self._detector = sender_name("detector", config.hazard.robot)
        self._screened_ns: int | None = None
        self.restart()

    def restart(self) -> None:
        """Time started again. The map follows when the detector gets there: it may lag."""
        self._diagnostics_pace = Pace(1.0)

    def heat_sources(self, sources: HeatSources) -> None:
        self._sink.heat_sources(sources)
        with self._lock, self._stopwatch("hazard map"):
            if sources.sender == self._detector:
                if jumped_back(self._screened_ns, sources.stamp_ns):
                    self._map = None
                self._screened_ns = sources.stamp_ns
            elif self._screened_ns is not None and jumped_back(sources.stamp_ns, self._screened_ns):
                return  # the model is still in the pass that has ended
            if self._map is None:
                self._map = HazardMap(self._config)
                self._grids_pace = Pace(self._config.hazard.rate_hz)
            urgent = self._map.update(sources)
            if self._grids_pace.due(sources.stamp_ns) or urgent:
                self._sink.grids(*self._map.grids())

    def fields(self, fields: Fields) -> None:
        self._sink.fields(fields)

    def view(self, view: RenderedView) -> None:
        self._sink.view(view)

    def diagnose(self, stats: Stats) -> None:
        """Record `stats`, if it is time to."""
        stamp_ns = stats.received_stamp_ns
        if stamp_ns is not None and self._diagnostics_pace.due(stamp_ns):
            self._sink.diagnostics(stamp_ns, stats)

    def grids(self) -> tuple[Grid, Grid] | None:
        """The hazard map and the observed map now; none in relative mode."""
        with self._lock:
            return None if self._map is None else self._map.grids()
