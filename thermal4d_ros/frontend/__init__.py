"""The work done for every set of frames: detection, and the flames. No torch."""
