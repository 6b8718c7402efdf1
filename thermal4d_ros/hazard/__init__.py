"""The hazard map: what it remembers, heat flux and the grids. No torch."""
