"""The experiments that `reproduce` runs, one module for each paper."""
