"""The trainer, its replay memory, and the strategies that plug into it."""

from colorfast.settings import setting
from colorfast.strategies.agem import AGEM
from colorfast.strategies.balanced import Balanced
from colorfast.strategies.core.base import MemoryStrategy, Request, Strategy
from colorfast.strategies.core.recipe import TrainerSettings
from colorfast.strategies.core.trainer import Trainer
from colorfast.strategies.derpp import DERpp
from colorfast.strategies.ema import EMA
from colorfast.strategies.er import ER
from colorfast.strategies.ewc import EWC
from colorfast.strategies.finetune import Finetune
from colorfast.strategies.gss import GSS
from colorfast.strategies.hypernet import Hypernet
from colorfast.strategies.lwf import LwF
from colorfast.strategies.mir import MIR
from colorfast.strategies.naive import Naive
from colorfast.strategies.offline import Offline
from colorfast.strategies.palette import Palette
from colorfast.strategies.slda import SLDA

STRATEGIES: dict[str, type[Strategy]] = {
    kind.__name__.lower(): kind
    for kind in (Naive, Finetune, ER, AGEM, Offline, Hypernet, DERpp, MIR, GSS, Balanced, EMA, SLDA, EWC, LwF, Palette)
}

__all__ = [
    "AGEM", "EMA", "ER", "EWC", "GSS", "MIR", "SLDA", "STRATEGIES", "Balanced", "DERpp", "Finetune", "Hypernet", "LwF",
    "MemoryStrategy", "Naive", "Offline", "Palette", "Request", "Strategy", "Trainer", "TrainerSettings",
    "setting",
]  # fmt: skip
