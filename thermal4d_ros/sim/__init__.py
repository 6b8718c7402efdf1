"""A ray-traced robot and fire with known truth, for the demo and the tests."""
