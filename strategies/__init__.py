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
from colorfast.strategies.erace import ERACE
from colorfast.strategies.ewc import EWC
from colorfast.strategies.fecam import FeCAM
from colorfast.strategies.finetune import Finetune
from colorfast.strategies.gdumb import GDumb
from colorfast.strategies.gss import GSS
from colorfast.strategies.histogram import Histogram
from colorfast.strategies.hypernet import Hypernet
from colorfast.strategies.l2p import L2P
from colorfast.strategies.las import LAS
from colorfast.strategies.lore import LoRe
from colorfast.strategies.lwf import LwF
from colorfast.strategies.mir import MIR
from colorfast.strategies.naive import Naive
from colorfast.strategies.ncm import NCM
from colorfast.strategies.offline import Offline
from colorfast.strategies.palette import Palette
from colorfast.strategies.ranpac import RanPAC
from colorfast.strategies.rar import RAR
from colorfast.strategies.slda import SLDA

STRATEGIES: dict[str, type[Strategy]] = {
    kind.__name__.lower(): kind
    for kind in (
        Naive, Finetune, ER, AGEM, Offline, Hypernet, DERpp, MIR, GSS, Balanced, EMA, SLDA, EWC, LwF, Palette,
        NCM, RanPAC, FeCAM, Histogram, ERACE, LAS, GDumb, RAR, L2P, LoRe,
    )
}  # fmt: skip

__all__ = [
    "AGEM", "EMA", "ER", "ERACE", "EWC", "GSS", "L2P", "LAS", "MIR", "NCM", "RAR", "SLDA", "STRATEGIES", "Balanced",
    "DERpp", "FeCAM", "Finetune", "GDumb", "Histogram", "Hypernet", "LoRe", "LwF", "MemoryStrategy", "Naive",
    "Offline", "Palette", "RanPAC", "Request", "Strategy", "Trainer", "TrainerSettings", "setting",
]  # fmt: skip
