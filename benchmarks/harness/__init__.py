"""One run: its settings, evaluation, checkpoints and record."""
