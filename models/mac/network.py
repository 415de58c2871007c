"""MAC (Hudson and Manning, 2018) and S-MAC (Marois et al., 2018), as the S-MAC authors built both."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import dropout
from torch.nn.utils.rnn import pack_padded_sequence

from colorfast.devices import call_in_precision, to_device
from colorfast.models.cpu_fast import accelerate
from colorfast.models.mac import cells
from colorfast.models.mac.word_lstm import read_words
from colorfast.models.questions import PADDING, Questions
from colorfast.seeding import torch_seed
from colorfast.settings import Share, Width, setting


@dataclass(kw_only=True, eq=False)
class SmacSettings:
    """Simplified MAC: attends to words, then to the image, for several steps."""

    dim: Width = setting(512, "The width d of the cell's states.")
    steps: Annotated[int, Meta(ge=1, le=64)] = setting(12, "Reasoning steps.")
    dropout: Share = setting(0.15, "Dropout on control and memory, with one mask for all steps.")
    word_dim: Width = setting(300, "Width of the word vectors.")
    train_words: bool = setting(False, "Learn the word vectors, from N(0, 1), instead of fixing them at U(0, 1).")
    position_embedding: bool = setting(False, "Add a learned vector to each position of the knowledge base.")
    winograd: bool = setting(True, "On a CPU, compute large 3x3 convolutions with fewer multiplications.")
    bfloat16: bool = setting(False, "Compute the stem in bfloat16, with float32 weights. It changes the numbers.")

    def units(self) -> tuple[nn.Module, nn.Module, nn.Module]:
        return cells.SmacControl(self.dim), cells.SmacRead(self.dim), cells.SmacWrite(self.dim)


@dataclass(kw_only=True, eq=False)
class MacSettings(SmacSettings):
    """The original cell, with about twice S-MAC's parameters."""

    self_attention: bool = setting(False, "Let the write unit attend to earlier steps.")
    memory_gate: bool = setting(False, "Let the write unit keep the previous memory.")

    def units(self) -> tuple[nn.Module, nn.Module, nn.Module]:
        write = cells.MacWrite(self.dim, self_attention=self.self_attention, memory_gate=self.memory_gate)
        return cells.MacControl(self.dim), cells.MacRead(self.dim), write


class Reasoning(NamedTuple):
    logits: Tensor  # [N, answers]
    word_attention: list[Tensor]  # for each step, [N, words]
    image_attention: list[Tensor]  # for each step, [N, height * width]


class InputUnit(nn.Module):
    def __init__(self, settings: SmacSettings, vocabulary_size: int, feature_shape: tuple[int, int, int]) -> None:
        super().__init__()
        d, (channels, height, width) = settings.dim, feature_shape
        self.in_bfloat16 = settings.bfloat16
        self.stem = nn.Sequential(_convolution(channels, d), nn.ELU(), _convolution(d, d), nn.ELU())
        self.positions = nn.Parameter(0.3 * torch.randn(height * width, d)) if settings.position_embedding else None
        self.knowledge = cells.linear(d, d)
        self.lstm = nn.LSTM(settings.word_dim, d, bidirectional=True)
        self.words = nn.Linear(2 * d, d)
        shape = (vocabulary_size, settings.word_dim)
        self.word_vectors = nn.Parameter(torch.randn(shape)) if settings.train_words else nn.Buffer(torch.rand(shape))

    def forward(self, x: Questions) -> tuple[Tensor, cells.Words, cells.Knowledge]:
        """The question q [N, 2d], its words in context, and the knowledge base."""
        maps = call_in_precision(self.stem, x.features, self.in_bfloat16)  # once for each image
        raw = maps.permute(0, 2, 3, 1).flatten(1, 2)
        if self.positions is not None:
            raw = raw + self.positions
        knowledge = cells.Knowledge(raw, self.knowledge(raw), x.image_of)

        # Packed, so that padding never enters the LSTM and costs nothing. The host works out where each word goes.
        everywhere = torch.arange(x.words.numel()).view(x.words.shape)
        packing = pack_padded_sequence(everywhere, x.lengths, batch_first=True, enforce_sorted=False)
        assert packing.unsorted_indices is not None
        places = to_device(packing.data, raw.device)
        ranks = to_device(packing.unsorted_indices, raw.device)
        states, final = read_words(self.lstm, self.word_vectors, x.words.flatten()[places], packing.batch_sizes)
        states = self.words(states)
        words = states.new_zeros(x.words.numel(), states.shape[1]).index_copy(0, places, states)
        question = final.transpose(0, 1).flatten(1).index_select(0, ranks)
        return question, cells.Words(words.unflatten(0, x.words.shape), x.words == PADDING), knowledge


class MacNetwork(nn.Module):
    """Logits [N, answers] for `Questions`. The settings choose MAC's units or S-MAC's."""

    def __init__(
        self, settings: SmacSettings, *, classes: int, vocabulary_size: int, feature_shape: tuple[int, int, int]
    ) -> None:
        super().__init__()
        d = settings.dim
        self.dropout = settings.dropout
        self.input = InputUnit(settings, vocabulary_size, feature_shape)
        # Each step has its own Linear(2d, d) on q. They are stacked, to make one product of them.
        self.step_questions = cells.linear(2 * d, settings.steps * d)
        for block in self.step_questions.weight.detach().split(d):
            nn.init.xavier_uniform_(block)
        self.first_control = nn.Parameter(torch.zeros(d))
        self.first_memory = nn.Parameter(torch.zeros(d))
        self.control, self.read, self.write = settings.units()
        hidden = cells.linear(3 * d, d)
        nn.init.kaiming_uniform_(hidden.weight)
        self.output = nn.Sequential(hidden, nn.ELU(), cells.linear(d, classes))

    def forward(self, x: Questions) -> Tensor:
        return self.reason(x).logits

    def reason(self, x: Questions) -> Reasoning:
        question, words, knowledge = self.input(x)
        d = len(self.first_control)
        control_mask, memory_mask = dropout(question.new_ones(2, len(x), d), self.dropout, self.training)
        controls, memories = [self.first_control * control_mask], [self.first_memory * memory_mask]
        word_attention, image_attention = [], []
        for step_question in self.step_questions(question).split(d, dim=1):
            control, on_words = self.control(controls[-1], step_question, words)
            controls.append(control * control_mask)
            read, on_image = self.read(memories[-1], controls[-1], knowledge)
            memories.append(self.write(read, memories, controls) * memory_mask)
            word_attention.append(on_words)
            image_attention.append(on_image)
        return Reasoning(self.output(torch.cat([memories[-1], question], dim=1)), word_attention, image_attention)


def build_mac(
    settings: SmacSettings, *, classes: int, vocabulary_size: int, feature_shape: tuple[int, int, int], seed: int = 0
) -> MacNetwork:
    """S-MAC, or MAC when given `MacSettings`. Its initial weights depend on the arguments alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(torch_seed(seed, "mac"))
        model = MacNetwork(settings, classes=classes, vocabulary_size=vocabulary_size, feature_shape=feature_shape)
    if settings.winograd and not settings.bfloat16:
        accelerate(model)
    return model


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    assert layer.bias is not None
    nn.init.kaiming_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer.to(memory_format=torch.channels_last)
