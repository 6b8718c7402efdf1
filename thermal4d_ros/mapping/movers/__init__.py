"""Following and deforming the solids that move."""
