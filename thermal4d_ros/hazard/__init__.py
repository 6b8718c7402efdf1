"""Heat sources, the detector that finds them and the grid they make. No torch."""
