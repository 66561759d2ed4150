"""A seeded corpus of hard problems for solver auto, and an independent oracle that judges its answers."""
