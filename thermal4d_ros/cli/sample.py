"""An even sample of a recording of unknown length."""

from thermal4d_ros.sensing.frame import Frame


class EvenSample:
    """Keeps every set of frames, then every second, every fourth and so on."""

    def __init__(self, most_sets: int, most_pixels: int) -> None:
        self.sets: list[list[Frame]] = []
        self._most_sets, self._most_pixels = most_sets, most_pixels
        self._seen, self._stride = 0, 1

    def add(self, frames: list[Frame]) -> None:
        """Offer the next set."""
        room = min(self._most_sets, self._most_pixels // sum(frame.image.size for frame in frames))
        if self._seen % self._stride == 0:
            self.sets.append(frames)
        if len(self.sets) > max(room, 1):
            self.sets, self._stride = self.sets[::2], 2 * self._stride
        self._seen += 1
