"""The stage that owns the Gaussian model. One thread only may touch it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from thermal4d_ros.config import Config
from thermal4d_ros.errors import InputError
from thermal4d_ros.fields.bodies import bodies
from thermal4d_ros.fields.clouds import flame_velocity, temperature_field
from thermal4d_ros.fields.regions import RegionTracker
from thermal4d_ros.fields.sources import heat_sources
from thermal4d_ros.fields.warming import warming
from thermal4d_ros.hazard.sources import HeatSources
from thermal4d_ros.pipeline.products import Fields, RenderedView, Sink
from thermal4d_ros.pipeline.timing import Pace, Stopwatch, jumped_back, newest_ns
from thermal4d_ros.pipeline.views import Viewpoints
from thermal4d_ros.scene.scene import Scene
from thermal4d_ros.sensing.frame import Frame
from thermal4d_ros.training.reconstructor import Reconstructor, warm_up


class Modelling:
    """Trains on frames, and publishes fields and views when they are due."""

    def __init__(
        self,
        config: Config,
        sink: Sink,
        stopwatch: Stopwatch,
        history_dir: Path | None,
        has_floor: bool,
    ) -> None:
        self._config = config
        self._sink = sink
        self._stopwatch = stopwatch
        self._history_dir = history_dir
        self._has_floor = has_floor
        warm_up(config)
        self.restart()

    def restart(self, scene: Scene | None = None) -> None:
        """Forget everything, and go on from `scene` if there is one."""
        config = self._config
        if scene is not None and scene.world_frame != config.world_frame:
            raise InputError(
                f"the scene is in the frame {scene.world_frame}, "
                f"but world_frame is {config.world_frame}"
            )
        # A folder of its own, so that a new model never finds the old one's flames.
        history_dir = Path(mkdtemp(dir=self._history_dir)) if self._history_dir else None
        self.reconstructor = Reconstructor(
            config, scene=scene, history_dir=history_dir, has_floor=self._has_floor
        )
        self._regions = RegionTracker(config)
        self._fields_pace = Pace(config.outputs.fields_rate_hz)
        self._views_pace = Pace(config.outputs.views_rate_hz)

    def train(self, frames: Sequence[Frame], steps: int, skipped: Sequence[Frame] = ()) -> None:
        """Add one set of frames. `skipped` is the set just before it, if that was passed over."""
        # A loaded scene can be from the frames' future, of which no output may know.
        if jumped_back(self.reconstructor.scene.stamp_ns, newest_ns(frames)):
            self.restart()
        with self._stopwatch("training"):
            self.reconstructor.add_frames(frames, steps, skipped=skipped)

    def publish(self, viewpoints: Viewpoints) -> HeatSources | None:
        """Send what is due, and return the model's heat sources if they were."""
        scene = self.reconstructor.scene
        stamp_ns = scene.stamp_ns
        if stamp_ns is None:
            return None
        sources = None
        if self._fields_pace.due(stamp_ns):
            with self._stopwatch("fields"):
                sources = self._sources()
            if sources is not None:
                # The detector ranges a fire better than a model that could only guess.
                located = tuple(e for e in sources.emitters if e.range_interval_m is None)
                self._sink.heat_sources(replace(sources, emitters=located))
            with self._stopwatch("fields"):
                self._publish_fields(stamp_ns, sources)
        if self._views_pace.due(stamp_ns):
            with self._stopwatch("views"):
                self._publish_views(stamp_ns, viewpoints)
        return sources

    def publish_loaded(self) -> None:
        """Show a loaded scene. Its heat sources are not sent: they would pass for fresh data."""
        stamp_ns = self.reconstructor.scene.stamp_ns
        if stamp_ns is not None:
            self._publish_fields(stamp_ns, self._sources())

    def _sources(self) -> HeatSources | None:
        scene = self.reconstructor.scene
        return heat_sources(scene, self._config) if scene.radiometric else None

    def _publish_fields(self, stamp_ns: int, sources: HeatSources | None) -> None:
        scene = self.reconstructor.scene
        regions = []
        if sources is not None:
            regions = self._regions.update(sources, bodies(scene), warming(scene, self._config))
        self._sink.fields(
            Fields(
                stamp_ns,
                temperature_field(scene, self._config),
                flame_velocity(scene, self._config),
                tuple(regions),
                scene.radiometric,
            )
        )

    def _publish_views(self, stamp_ns: int, viewpoints: Viewpoints) -> None:
        scene = self.reconstructor.scene
        for camera, world_from_camera in viewpoints.posed:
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
