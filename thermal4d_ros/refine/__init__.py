"""Offline training, from where the online scene stands, in one process or several."""
