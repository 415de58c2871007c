"""Data, scenarios, and the harness that runs strategies on them."""
