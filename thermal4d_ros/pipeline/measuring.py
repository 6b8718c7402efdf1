"""The front end at the cameras' pace: on a slow machine its voxels get coarser."""

import time
from collections.abc import Sequence

from thermal4d_ros.config import Config
from thermal4d_ros.core.scale import Basis
from thermal4d_ros.core.sources import HeatSources
from thermal4d_ros.frontend.frontend import Frontend, usable
from thermal4d_ros.frontend.results import FrontendResult
from thermal4d_ros.pipeline.epoch import Epoch
from thermal4d_ros.pipeline.timing import newest_ns
from thermal4d_ros.sensing.frame import Frame

_MOST_PIXELS = 100_000  # of an image: 640 x 512 is halved
_SEGMENTED_PIXELS = 21_000  # 160 x 128, which takes a millisecond or two
_BUSY_SHARE = 0.75  # of the time between sets. Reading, the detector and the outputs need the rest
_FEWEST_GAUSSIANS = 1000  # below that, the images cost more than the voxels, and are halved
_ENOUGH_GAUSSIANS = 4000  # to start with, and from which halved images are made whole again
_GAIN = 0.3  # exponent of each correction, so that one slow set does little


class Measuring:
    """Takes up an epoch where its newest flames stand."""

    def __init__(self, config: Config, epoch: Epoch, has_floor: bool) -> None:
        self.epoch, self._config, self._has_floor = epoch, config, has_floor
        self._frontend: Frontend | None = None
        self._most = config.flames.max_gaussians
        self._fewest = (
            self._most if config.training.lean is False else min(self._most, _FEWEST_GAUSSIANS)
        )
        self._gaussians = float(min(self._most, max(self._fewest, _ENOUGH_GAUSSIANS)))
        self._halved = False

    def measure(
        self, frames: Sequence[Frame], detected: HeatSources | None, interval_s: float
    ) -> FrontendResult | None:
        """Of a set that came so long after the last. None if it shows nothing."""
        config, last, start_s = self._config, self.epoch.flames, time.perf_counter()
        if not (frames := usable(frames, last and last.basis)):
            return None
        frontend, self._frontend = self._frontend, None  # which is kept only if all goes well
        if frontend is None:
            basis = last.basis if last else Basis.of(frames, config)
            frontend = Frontend(config, basis, last, self._has_floor)
        while self.epoch.feedback:
            frontend.take(self.epoch.feedback.popleft())
        if config.training.lean is not False:
            most_pixels = _SEGMENTED_PIXELS if self._halved else _MOST_PIXELS
            frontend.max_pixels = config.training.max_pixels or most_pixels
            frontend.segmented_pixels = _SEGMENTED_PIXELS
        frontend.max_gaussians = round(self._gaussians)
        result = frontend.process(frames, detected or HeatSources("", newest_ns(frames)))
        self._frontend, self.epoch.flames = frontend, result.flames
        if result.flame_masks and interval_s > 0:
            room = _BUSY_SHARE * interval_s / (time.perf_counter() - start_s)
            self._gaussians = min(
                max(self._gaussians * min(room, 2) ** _GAIN, self._fewest), self._most
            )
            if self._gaussians == _FEWEST_GAUSSIANS or self._gaussians >= _ENOUGH_GAUSSIANS:
                self._halved = self._gaussians < _ENOUGH_GAUSSIANS
        return result
