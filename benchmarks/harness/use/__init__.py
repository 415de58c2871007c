"""What comes after a run: using its model, and freeing disk space."""
