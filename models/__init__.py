"""The networks that strategies train."""

from colorfast.models.base import Model, ModelRequest
from colorfast.models.classifier import Classifier, ClassifierSettings, build_classifier
from colorfast.models.conditioned import Conditioned, ConditionedHead, Embeddings
from colorfast.models.hypernetwork import Hypernetwork
from colorfast.models.inference import inference_copy
from colorfast.models.mac.network import MacNetwork, MacSettings, SmacSettings, build_mac
from colorfast.models.questions import Questions

__all__ = [
    "Classifier",
    "ClassifierSettings",
    "Conditioned",
    "ConditionedHead",
    "Embeddings",
    "Hypernetwork",
    "MacNetwork",
    "MacSettings",
    "Model",
    "ModelRequest",
    "Questions",
    "SmacSettings",
    "build_classifier",
    "build_mac",
    "inference_copy",
]
