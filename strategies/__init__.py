"""The trainer, its replay memory, and the strategies that plug into it."""

from colorfast.strategies.agem import AGEM
from colorfast.strategies.base import Strategy
from colorfast.strategies.er import ER
from colorfast.strategies.finetune import Finetune
from colorfast.strategies.naive import Naive
from colorfast.strategies.offline import Offline
from colorfast.strategies.trainer import Trainer, TrainerSettings

STRATEGIES: dict[str, type[Strategy]] = {
    "naive": Naive,
    "finetune": Finetune,
    "er": ER,
    "agem": AGEM,
    "offline": Offline,
}

__all__ = ["AGEM", "ER", "STRATEGIES", "Finetune", "Naive", "Offline", "Strategy", "Trainer", "TrainerSettings"]
