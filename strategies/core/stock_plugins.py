"""What Avalanche's own plugins need in order to run here, and why some of them cannot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from avalanche.models import BaseModel, FeCAMClassifier, NCMClassifier, TrainEvalModel
from avalanche.training.plugins import SynapticIntelligencePlugin
from torch import Tensor, fx, nn

from colorfast.models.last_layer import BeforeLastLayer, last_linear_layer, with_features
from colorfast.strategies.core.recipe import TrainerSettings

_NEEDS_A_GENERATOR = (
    "it needs a second Avalanche strategy that trains a generator, which no setting can give. Write a Strategy that "
    "keeps its generator in an attribute, or replay stored examples with er"
)
_NEVER = {
    "BiCPlugin": "it calls MultiStepLR(verbose=False), which today's torch refuses, and corrects the logits only in "
    "Avalanche's eval. Use balanced, or correct them in a Strategy's tested_model",
    "CheckpointPlugin": "Avalanche has withdrawn it. Leave it out: every run saves checkpoints",
    "CoPEPlugin": "it predicts from its prototypes only in Avalanche's eval, so the tested logits would mean nothing. "
    "Use avalanche.training.plugins:MemoryNCMUpdate with er, or slda",
    "EarlyStoppingPlugin": "it stops on Avalanche's evaluation during training, and here no test reaches training. "
    "Choose epochs with `tune`, or call trainer.stop_training() in a Strategy",
    "EvaluationPlugin": "it only measures, and every run does that. Leave it out, and record values with trainer.log",
    "GenerativeReplayPlugin": _NEEDS_A_GENERATOR,
    "GSS_greedyPlugin": "it replays empty slots of its memory, and its scoring gradients leak into the update. Use gss",
    "LRSchedulerPlugin": "it needs a scheduler that was built on the optimiser, which no setting can give. Use "
    "--set schedule=cosine, or build the scheduler in a Strategy's before_training",
    "TrainGeneratorAfterExpPlugin": _NEEDS_A_GENERATOR,
}
_MISSES_THE_STEPS = (
    "it measures importance during the steps of an experience, and sees none of the first phase. Use ewc"
)
_RESETS = "it resets the model to its initial weights, which here would be those that the first phase has trained. Use"
_AFTER_A_FIRST_PHASE = {
    "FromScratchTrainingPlugin": f"{_RESETS} finetune",
    "GDumbPlugin": f"{_RESETS} balanced",
    "GEMPlugin": "it stores its inputs as one tensor, and questions are not one. Use agem",
    "MIRPlugin": "it reads the last batch of the previous experience, and sees none of the first phase. Use mir",
    "RARPlugin": "it perturbs the pixels of replayed images, and this scenario has only their features. Use er",
    "RWalkPlugin": _MISSES_THE_STEPS,
    "SynapticIntelligencePlugin": _MISSES_THE_STEPS,
}
_NEAREST_MEAN = ("CurrentDataNCMUpdate", "MemoryNCMUpdate", "NCMOracle")
_FECAM = ("CurrentDataFeCAMUpdate", "MemoryFeCAMUpdate", "FeCAMOracle")
_READ_FEATURES = ("LFLPlugin", "FeatureDistillationPlugin")


def stock_name(kind: type) -> str | None:
    """The name of Avalanche's class, if `kind` is one of its plugins or is derived from one."""
    return next((base.__name__ for base in kind.__mro__ if base.__module__.startswith("avalanche.training.")), None)


def stock_refusal(kind: type, *, has_first_phase: bool) -> str | None:
    """A class of the user's may have mended what its base does, so only Avalanche's own are refused."""
    name = kind.__name__ if kind.__module__.startswith("avalanche.") else ""
    return _NEVER.get(name) or (_AFTER_A_FIRST_PHASE.get(name) if has_first_phase else None)


def refusal_on_stream(plugin: Any, stream: Sequence[np.ndarray], settings: TrainerSettings) -> str | None:
    """Why these settings would make the plugin fail part of the way through."""
    first_steps = settings.epochs * settings.updates_per_batch * -(-len(stream[0]) // settings.batch_size)
    match stock_name(type(plugin)):
        case "AGEMPlugin" if plugin.sample_size < len(stream):
            return f"it divides sample_size among all {len(stream)} experiences. Raise sample_size to that, or use agem"
        case "RWalkPlugin" if first_steps < plugin.delta_t:
            return (
                f"it would divide by zero, since the first experience has only {first_steps} steps. "
                f"Lower delta_t to {first_steps}, or use ewc"
            )
        case "FeatureDistillationPlugin" if plugin.mode == "mse":
            return "with mode=mse it passes mse_loss an argument that does not exist. Use mode=cosine"
    return None


def model_for(plugin: Any, model: nn.Module, classes: int) -> nn.Module:
    """`model`, in the form that the plugin expects."""
    name = stock_name(type(plugin))
    if name in _READ_FEATURES and not isinstance(model, BaseModel):
        return _WithFeatures(model)
    if name == "RARPlugin" and plugin.name_ext_layer is None:
        return _Traceable(model)
    if name in (*_NEAREST_MEAN, *_FECAM) and not isinstance(model, TrainEvalModel):
        classifier = NCMClassifier() if name in _NEAREST_MEAN else _FeCAM()
        classifier.max_class = classes - 1
        return TrainEvalModel(BeforeLastLayer(model), last_linear_layer(model), classifier)
    return model


def mended(plugin: Any) -> Any:
    """`plugin`, or a version of it without a fault that would make it do nothing."""
    if type(plugin) is not SynapticIntelligencePlugin:
        return plugin
    replacement: Any = object.__new__(_SynapticIntelligence)
    vars(replacement).update(vars(plugin))
    return replacement


class _SynapticIntelligence(SynapticIntelligencePlugin):
    """On a CPU, Avalanche's snapshots of the weights are views of them, so no weight ever seems to move."""

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        for weights in self.ewc_data[0].values():
            weights.data = weights.data.clone()

    def before_training_iteration(self, strategy: Any, **kwargs: Any) -> None:
        super().before_training_iteration(strategy, **kwargs)
        for weights in self.syn_data["old_theta"].values():
            weights.data = weights.data.clone()


class _Traceable(nn.Module):
    """RAR finds the features by tracing the model, which fails on most. Here the tracer sees only two steps."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.features = BeforeLastLayer(network)
        self.last_layer = last_linear_layer(network)

    def forward(self, x: Tensor) -> Tensor:
        return self.last_layer(_untraced(self.features, x))


@fx.wrap
def _untraced(module: nn.Module, x: Tensor) -> Tensor:
    return module(x)


class _WithFeatures(nn.Module, BaseModel):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Any) -> Tensor:
        logits, self.features = with_features(self.network, lambda: self.network(x))
        return logits

    def get_features(self, x: Any) -> Tensor:
        return with_features(self.network, lambda: self.network(x))[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"features": None}  # a step's features cannot be deep-copied


class _FeCAM(FeCAMClassifier):
    def _tukey_transforms(self, x: Tensor) -> Tensor:
        """Avalanche's, extended to negative features by their sign."""
        return x.sign() * x.abs().pow(self.tukey1)

    def apply_cov_transforms(self, class_cov: dict[int, Tensor]) -> dict[int, Tensor]:
        """A class with one example has no covariance. It gets the Euclidean distance, where Avalanche gives NaN."""
        return {
            label: covariance if covariance.isfinite().all() else torch.eye(len(covariance), device=covariance.device)
            for label, covariance in super().apply_cov_transforms(class_cov).items()
        }
