"""Many runs: grids, tuning, the papers' experiments, and the workers that do them."""
