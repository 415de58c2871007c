"""The field's usual streams, made from MNIST and CIFAR."""
