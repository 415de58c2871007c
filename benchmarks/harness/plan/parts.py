"""A loaded scenario, model or strategy: its settings, and how to make one from their values."""

import inspect
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import MISSING
from functools import partial
from typing import Any, ClassVar

from avalanche.benchmarks import CLScenario
from torch import nn

from colorfast.benchmarks.harness.plan.loader import Found
from colorfast.benchmarks.scenarios.base import LoadRequest, Scenario
from colorfast.errors import UserError
from colorfast.models.backbone import compared_weights
from colorfast.models.base import Model, ModelRequest
from colorfast.models.cpu_fast import guard_strided_convolutions
from colorfast.models.last_layer import last_linear_layer
from colorfast.models.weights import load_weights, weights_choice, weights_file
from colorfast.settings import (
    Configurable,
    Declared,
    as_argument,
    declared,
    declared_arguments,
    has_fields,
    is_enumeration,
    parameters_of,
)


class Part:
    """Its settings are its fields. For a function, or a class with a constructor, they are the arguments."""

    supplied: ClassVar[tuple[str, ...]] = ()  # arguments that the run gives, if the part names them

    def __init__(self, found: Found) -> None:
        self.name, self.spec, definition = found.name, found.spec, found.definition
        self.choice: Any = found.located or definition  # what finds the same part in another process
        self.given: dict[str, Any] = {}
        if not isinstance(definition, type) and has_fields(type(definition)):
            # An instance stands for its class with these settings.
            self.given = {name: getattr(definition, name) for name in declared(type(definition))}
            definition = type(definition)
        self.definition = definition
        self.is_finished_object = isinstance(definition, nn.Module | CLScenario)
        if (
            not self.is_finished_object
            and not isinstance(definition, type | partial)
            and not inspect.isfunction(definition)
        ):
            raise UserError(f"Pass the class {type(definition).__name__}, with its arguments in `settings`.")
        self.arguments: dict[str, Declared] = {}
        if has_fields(definition):
            self.arguments = declared(definition)
        elif not self.is_finished_object:
            self.arguments = declared_arguments(definition, self.supplied)
        self.settings = dict(self.arguments)

    @property
    def has_fields(self) -> bool:
        return has_fields(self.definition)

    @property
    def is_built_in(self) -> bool:
        return getattr(self.definition, "__module__", "").startswith("colorfast.") and not self.is_finished_object

    @property
    def summary(self) -> str:
        text = (getattr(self.definition, "__doc__", None) or "").strip()
        is_generated = issubclass(self._kind, Configurable) and text.startswith(f"{self._kind.__name__}(")
        return "" if is_generated else text.partition("\n")[0]

    @property
    def defaults(self) -> Mapping[str, object]:
        return getattr(self.definition, "defaults", {}) if issubclass(self._kind, Configurable) else {}

    def takes(self, argument: str) -> bool:
        return not self.is_finished_object and not self.has_fields and argument in parameters_of(self.definition)

    def call(self, values: Mapping[str, Any], **supplied: Any) -> Any:
        arguments = {name: as_argument(deepcopy(values[name]), item.hint) for name, item in self.arguments.items()}
        return self.definition(**arguments, **supplied)

    @property
    def _kind(self) -> type:
        return self.definition if isinstance(self.definition, type) else type(self.definition)


class _BenchmarkScenario(Scenario):
    """Stands for a function that makes a benchmark, or for a benchmark."""

    _make: ClassVar[Any]  # a function of the request
    label_noun = "class"

    def load(self, request: LoadRequest) -> Any:
        return self._make(request)


class _GivenBenchmark(_BenchmarkScenario):
    has_fixed_split = True


class ScenarioPart(Part):
    supplied = ("seed", "data")

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self.kind: type[Scenario] = _GivenBenchmark if self.is_finished_object else _BenchmarkScenario
        if issubclass(self._kind, Scenario):
            self.kind = self.definition
        self.settings = declared(Scenario) | self.arguments

    def create(self, values: Mapping[str, Any]) -> Scenario:
        if self.kind is self.definition:
            scenario = self.call(values)
        else:
            scenario = self.kind()
            vars(scenario).update(_make=partial(self._make, values), __doc__=self._task())
        vars(scenario).update({name: values[name] for name in declared(Scenario)})
        return scenario

    def _task(self) -> str:
        return "" if self.is_finished_object or isinstance(self.definition, partial) else self.summary

    def _make(self, values: Mapping[str, Any], request: LoadRequest) -> Any:
        if request.data.paths and not self.takes("data"):
            raise UserError(f"{self.name} has no argument `data`, so it cannot read --data. Add one, or drop --data.")
        if self.is_finished_object:
            return self.definition
        supplied: dict[str, Any] = {"seed": request.seed} if self.takes("seed") else {}
        if self.takes("data"):
            parameter = parameters_of(self.definition)["data"]
            if request.data.paths or parameter.default is parameter.empty:
                supplied["data"] = request.path
        return self.call(values, **supplied)


class ModelPart(Part):
    _CLASS_COUNTS = ("classes", "num_classes", "n_classes")
    supplied = (*_CLASS_COUNTS, "input_shape", "image_size", "vocabulary_size", "feature_shape")

    def __init__(self, found: Found) -> None:
        super().__init__(found)
        self.kind: type[Model] = self.definition if issubclass(self._kind, Model) else Model
        if "weights" in self.arguments and is_enumeration(self.arguments["weights"].hint):  # as in torchvision
            del self.arguments["weights"]
        self._loads_weights = not self.is_built_in and "weights" not in self.arguments
        if self._loads_weights:
            meaning = "`random` keeps the weights that the model is built with. Otherwise a file or a run's folder."
            self.settings["weights"] = Declared(str, "random", meaning, compared_as=compared_weights)

    def build(self, values: Mapping[str, Any], request: ModelRequest) -> nn.Module:
        if self.kind is self.definition:
            model = self.call(values).build(request)
        elif self.is_finished_object:
            model = deepcopy(self.definition).cpu()
        else:
            model = self.call(values, **self._sizes(request))
        if not isinstance(model, nn.Module):
            raise UserError(f"The model {self.name} returned {type(model).__name__}. It must return an nn.Module.")
        if not self.is_built_in:
            guard_strided_convolutions(model)
        if self._loads_weights and values["weights"] != "random":
            self._load_weights(model, values["weights"])
        return model

    def _sizes(self, request: ModelRequest) -> dict[str, Any]:
        known = dict.fromkeys(self._CLASS_COUNTS, request.classes) | dict(request.input_sizes)
        parameters = parameters_of(self.definition)
        for name in self.supplied:
            if name in parameters and name not in known and parameters[name].default is inspect.Parameter.empty:
                raise UserError(f"{self.name} needs {name}, and this scenario has only {', '.join(known)}.")
        sizes = {name: size for name, size in known.items() if name in parameters}
        takes_any_name = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        if takes_any_name and not sizes.keys() & set(self._CLASS_COUNTS):
            is_library = getattr(self.definition, "__module__", "").startswith(("timm.", "torchvision."))
            sizes["num_classes" if is_library else "classes"] = request.classes
        return sizes

    def _load_weights(self, model: nn.Module, weights: str) -> None:
        if not (path := weights_file(weights)):
            raise UserError(f"{self.name} has no pretrained weights that colorfast knows of. Give weights=PATH.")
        has_linear_layer = any(isinstance(layer, nn.Linear) for layer in model.modules())
        head = last_linear_layer(model) if has_linear_layer else None
        heads = tuple(name for name, layer in model.named_modules() if layer is head and name)
        load_weights(model, path, heads, choice=weights_choice(weights))


class StrategyPart(Part):
    supplied = ("model",)


def shown_default(declaration: Declared) -> object:
    return "(required)" if declaration.default is MISSING else declaration.default
