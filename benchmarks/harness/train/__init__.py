"""One phase of training, with its tests and checkpoints."""
