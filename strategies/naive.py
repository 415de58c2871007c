from colorfast.strategies.core.base import Strategy


class Naive(Strategy):
    """Train on each batch as it comes, with one optimiser throughout: the lower bound."""
