"""Long measurements of speed, scale, accuracy and resuming. They are commands, and not tests."""
