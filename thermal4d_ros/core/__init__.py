"""What the front end, the map and the mapper share. No torch."""
