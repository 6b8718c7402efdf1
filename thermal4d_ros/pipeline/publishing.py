"""The stage that turns a scene into fields and views."""

import math
from dataclasses import replace

from thermal4d_ros.config import Config
from thermal4d_ros.fields.bodies import bodies
from thermal4d_ros.fields.clouds import flame_velocity, temperature_field
from thermal4d_ros.fields.regions import RegionTracker
from thermal4d_ros.fields.sources import heat_sources
from thermal4d_ros.fields.warming import warming
from thermal4d_ros.hazard.grid import in_messages
from thermal4d_ros.hazard.sources import HeatSources
from thermal4d_ros.pipeline.products import Fields, RenderedView, Sink
from thermal4d_ros.pipeline.timing import Pace, Stopwatch
from thermal4d_ros.pipeline.views import Viewpoints
from thermal4d_ros.scene.scene import Scene

_OLDEST_MODEL_NS = 1_000_000_000
_REMINDER_HZ = 0.2


class Publishing:
    """Sends each product when it is due, from one reset to the next."""

    def __init__(self, config: Config, sink: Sink, stopwatch: Stopwatch) -> None:
        self._config = config
        self._sink = sink
        self._stopwatch = stopwatch
        self._regions = RegionTracker(config)
        self._fields_pace = Pace(config.outputs.fields_rate_hz)
        self._views_pace = Pace(config.outputs.views_rate_hz)
        self._reminder_pace = Pace(_REMINDER_HZ)

    def reconfigure(self, config: Config) -> None:
        """Use other rates and limits from now on. Regions keep their ids."""
        self._config = self._regions.config = config
        if config.outputs.fields_rate_hz != self._fields_pace.rate_hz:
            self._fields_pace = Pace(config.outputs.fields_rate_hz)
        if config.outputs.views_rate_hz != self._views_pace.rate_hz:
            self._views_pace = Pace(config.outputs.views_rate_hz)

    def fields(self, scene: Scene) -> HeatSources | None:
        """Send the fields if they are due, and return the model's heat sources if they were."""
        stamp_ns = scene.stamp_ns
        if stamp_ns is None or not self._fields_pace.due(stamp_ns):
            return None
        with self._stopwatch("fields"):
            sources = self._sources(scene)
        if sources is not None:
            for message in in_messages(self._for_the_map(sources)):
                self._sink.heat_sources(message)
        with self._stopwatch("fields"):
            self._send_fields(scene, stamp_ns, sources)
        return sources

    def loaded(self, scene: Scene) -> None:
        """Show a loaded scene. Its heat sources are not sent: they would pass for fresh data."""
        if scene.stamp_ns is not None:
            self._send_fields(scene, scene.stamp_ns, self._sources(scene))

    def views(self, scene: Scene, viewpoints: Viewpoints, stamp_ns: int) -> None:
        """Send the views of a stamp if they are due, with what moves carried on to it.

        A model that has fallen far behind shows nothing, since its picture would pass for fresh.
        """
        age_ns = -1 if scene.stamp_ns is None else stamp_ns - scene.stamp_ns
        if not (0 <= age_ns <= _OLDEST_MODEL_NS and self._views_pace.due(stamp_ns)):
            return
        for camera, world_from_camera in viewpoints.posed:
            with self._stopwatch("views"):
                view = scene.render(camera, world_from_camera, stamp_ns)
                self._sink.view(
                    RenderedView(
                        camera.name,
                        stamp_ns,
                        f"thermal4d_{camera.name}_optical_frame",
                        camera,
                        world_from_camera,
                        view.image,
                        view.depth_m,
                        scene.radiometric,
                    )
                )

    def _for_the_map(self, sources: HeatSources) -> HeatSources:
        # The detector ranges a fire better than a model that could only guess.
        emitters = [e for e in sources.emitters if e.range_interval_m is None]
        # The map remembers what is far away. It is repeated now and then, for one that restarts.
        if not self._reminder_pace.due(sources.stamp_ns) and sources.sights:
            here_m, most_m = (
                sources.sights[0].world_from_camera[:3, 3],
                self._config.hazard.max_range_m,
            )
            emitters = [e for e in emitters if math.dist(e.position_m[:2], here_m[:2]) < most_m]
        return replace(sources, emitters=tuple(emitters))

    def _sources(self, scene: Scene) -> HeatSources | None:
        return heat_sources(scene, self._config) if scene.radiometric else None

    def _send_fields(self, scene: Scene, stamp_ns: int, sources: HeatSources | None) -> None:
        field, regions = temperature_field(scene, self._config), []
        if sources is not None:
            ages_s = dict.fromkeys(scene.newest.emitters, 0.0) | scene.newest.remembered_ages_s
            regions = self._regions.update(
                sources, bodies(scene), warming(scene, self._config), ages_s, field
            )
        velocity = flame_velocity(scene, self._config)
        self._sink.fields(Fields(stamp_ns, field, velocity, tuple(regions), scene.radiometric))
