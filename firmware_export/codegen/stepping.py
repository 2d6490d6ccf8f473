"""This module writes the entry points of a model that keeps state, for which each window is one step.

A step must be taken once for each window, so NAME_feed takes it, and a stream's answers only read what that left.
"""

from functools import cached_property
from itertools import accumulate

import numpy as np

from edge_ml.ir import Node, build
from edge_ml.ir.ops.layout import Input
from firmware_export.codegen.entries import OLDEST, Entries, Source, flattened
from firmware_export.codegen.loops import Buffer, Variable, index
from firmware_export.codegen.panes import Streamed, streamed


class SteppingEntries(Entries):
    @cached_property
    def answer_words(self) -> int:
        return sum(node.size for node in flattened(self.read).values())

    def streaming(self) -> Streamed:
        return streamed(self.model.input, self.step.nodes, self.model.contract.hop, at_once=True)

    def on_windows(self) -> None:
        parameters = f"{self.name}_arena_t *arena", *self.window.parameters, self.result
        for unit in self.units:
            body = self.stepping(unit, self.step, "arena", self.window.given)
            body.take_step(self.step, {f"run_{name}": member for name, member in self.members.items()})
            self.add("run", parameters, body)

    def answering(self) -> Source:
        """Adds the routine that takes a stream's step, and returns the source that reads the answer which it left.

        The state has room for two answers, so that the last one may be read while the next is written.
        """
        state, words = f"{self.name}_state_t *state", self.answer_words
        answers, outputs = Buffer("state->answers", "int32", 2 * words), flattened(self.read)
        starts = dict(zip(outputs, accumulate((node.size for node in outputs.values()), initial=0), strict=False))
        first = index(Variable("answer", "int")).times(words)
        for unit in self.units:
            body = self.stepping(unit, self.step, "state", self.in_rings())
            places = {name: answers.address(first + start) for name, start in starts.items()}
            body.take_step(self.step._replace(nodes=self.stream.outputs), places)
            self.add("advance", (state, "int oldest", "int answer"), body)

        row = Node(Input(1, words, 32), name="answer")
        stored = {name: build.take(row, at + np.arange(outputs[name].size), axis=1) for name, at in starts.items()}
        read = {function: {name: stored[f"{function}_{name}"] for name in own} for function, own in self.read.items()}
        given = {row: answers.address(index(OLDEST).times(words))}
        return Source("stream", (f"const {state}", "int oldest"), given, read)
