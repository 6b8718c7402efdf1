"""The Gaussian layers, and the scene that renders, answers queries, saves and loads."""
