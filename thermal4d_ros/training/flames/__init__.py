"""Seeding and training flames, and measuring their motion and power."""
