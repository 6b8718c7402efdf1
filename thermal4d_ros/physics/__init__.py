"""Radiation and heat: formulas that know nothing of cameras or models."""
