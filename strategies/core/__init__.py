"""What strategies build on: the base classes, the trainer, the replay memory and the optimisers."""
