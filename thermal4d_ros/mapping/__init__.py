"""Seeding, losses, keyframes and the online reconstructor."""
