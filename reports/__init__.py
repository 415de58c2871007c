"""The run record, its metrics and its tables. Nothing here imports torch."""
