"""The layer of hot smoke under a ceiling."""

from collections.abc import Sequence

from thermal4d_ros.config import Config
from thermal4d_ros.core.sources import Emitter
from thermal4d_ros.sensing.frame import Frame


class SmokeFinder:
    """Follows the layer from set to set."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def separate(self, frames: Sequence[Frame]) -> tuple[Sequence[Frame], list[Emitter]]:
        """Radiometric frames without the layer, and what it radiates. None is found yet."""
        return frames, []
