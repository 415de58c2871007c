"""The networks that strategies train."""

from colorfast.models.classifier import Classifier, ClassifierSettings, build_classifier
from colorfast.models.inference import inference_copy

__all__ = ["Classifier", "ClassifierSettings", "build_classifier", "inference_copy"]
