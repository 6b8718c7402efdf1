"""The thermal4d command."""
