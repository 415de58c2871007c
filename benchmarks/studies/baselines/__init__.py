"""Plain implementations that the speed study is timed against, and that the tests use as oracles."""
