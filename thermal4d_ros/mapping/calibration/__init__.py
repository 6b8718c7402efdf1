"""Correcting the cameras' poses, gains and offsets from their images."""
