"""Seeding and training what stands still."""
