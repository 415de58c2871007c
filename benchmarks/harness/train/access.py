"""What a strategy may read. A test example is refused, and reading beyond the current batch is a privilege."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from colorfast.benchmarks.scenarios.examples import Examples
from colorfast.benchmarks.scenarios.scenario_data import ScenarioData, joined
from colorfast.errors import UserError
from colorfast.strategies.core.trainer import Trainer

STORED = "stored examples"
SECOND_LOOK = "second look at each experience"
WHOLE_EXPERIENCE = "whole experience at once"
FUTURE = "future examples"
_NEVER = np.iinfo(np.int64).max


class AccessLog:
    """`examples` is the scenario's table as the trainer gets it: with the training rows only."""

    trainer: Trainer

    def __init__(self, data: ScenarioData) -> None:
        stream = joined(data.train_stream)
        self._inputs = data.examples.inputs
        self._arrival = np.full(len(data.examples), _NEVER)  # each row's first place in the stream
        self._arrival[stream[::-1]] = np.arange(len(stream))[::-1]
        self._starts = np.cumsum([0, *map(len, data.train_stream)]).tolist()
        self.privileges: set[str] = set()
        # For each place in the stream, the latest place at which its example was read again, and so was stored.
        self._needed_until = np.zeros(len(stream), np.int64)

        def hidden(column: np.ndarray) -> np.ndarray:
            visible = np.where(self._arrival == _NEVER, -1, column.astype(np.int64))
            visible.flags.writeable = False
            return visible

        table = data.examples
        self.examples = Examples(
            inputs=self._read,
            bytes_each=table.bytes_each,
            labels=hidden(table.labels),
            label_names=tuple(table.label_names),
            groups=hidden(table.groups),
            group_names=tuple(table.group_names),
            vocabulary=table.vocabulary,
            tasks=None if table.tasks is None else hidden(table.tasks),
        )
        self.data = replace(data, examples=self.examples, test_sets={}, validation_sets=None)

    def stored_rows(self) -> int:
        """The most examples that must have been stored at one time, wherever the strategy keeps their rows."""
        is_stored = self._needed_until > np.arange(len(self._needed_until))
        released = np.bincount(self._needed_until[is_stored], minlength=len(is_stored) + 1)
        return int(np.cumsum(is_stored - released[:-1]).max(initial=0))

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("privileges", "_needed_until")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _read(self, rows: np.ndarray, device: torch.device) -> Any:
        if rows is not self.trainer.mb_rows:
            self._note(np.asarray(rows, np.int64))
        return self._inputs(rows, device)

    def _note(self, rows: np.ndarray) -> None:
        if not (listed := rows.ravel().tolist()):  # on a batch, Python's min and max are quicker than NumPy's
            return
        trainer = self.trainer
        is_in_table = min(listed) >= 0 and max(listed) < len(self._arrival)
        if not is_in_table or (latest := max((places := self._arrival[rows]).ravel().tolist())) == _NEVER:
            raise UserError(
                "The strategy asked for an example that is not in the training stream, such as a test example. "
                "Take rows from trainer.mb_rows, trainer.experience_rows or trainer.memory."
            )
        experience, epoch, _ = trainer.position
        start, end = self._starts[experience : experience + 2]
        has_ended = not trainer.is_in_epoch and trainer.examples_in_epoch > 0
        if epoch > 0 or trainer.in_first_phase:
            arrived = end
        else:
            arrived = start + trainer.examples_in_epoch + (len(trainer.mb_rows) if trainer.is_in_epoch else 0)

        if latest >= end:
            self.privileges.add(FUTURE)
        elif latest >= arrived:
            self.privileges.add(WHOLE_EXPERIENCE)
        has_memory = len(trainer.reservoir) > 0
        if trainer.in_first_phase or (trainer.examples_trained == 0 and not has_memory):
            if not has_memory and places.min() < arrived and not np.isin(rows, trainer.mb_rows).all():
                self.privileges.add(SECOND_LOOK)
        elif has_ended or trainer.has_replaced_loader or epoch:  # it has the whole experience, as a privilege
            self._needed_until[places] = self._needed_until[places].clip(min=start)
            if not has_memory and not np.isin(rows[(places >= start) & (places < arrived)], trainer.mb_rows).all():
                self.privileges.add(SECOND_LOOK)
        else:
            self._needed_until[places] = start + trainer.examples_in_epoch
