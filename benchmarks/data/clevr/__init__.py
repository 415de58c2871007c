"""CLEVR's reader, its stores of questions and features, and its built-in worlds."""
