"""Holds a model's answers for some recordings, beside the right ones where those are known."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edge_ml.data import Examples, Reading, Source
from edge_ml.data.histories import alarms_over_time
from edge_ml.ir import Floats, Ints, Outputs
from edge_ml.model import Model, Task
from edge_ml.model.guard.causes import Hits
from edge_ml.model.names import identity
from edge_ml.model.normal import Normal, spelled_out, trained_normal
from edge_ml.quantize.counts import fit_contract
from edge_ml.report.features import Row, described, feature_row
from edge_ml.report.plots import number
from edge_ml.report.sound import Hearing, hearing_of
from edge_ml.scoring import metrics
from edge_ml.scoring.events import Performance, event_scores, performance_of
from edge_ml.scoring.targets import Targets

SAMPLE_EXAMPLES = 2000
SAMPLE_VALUES = 2**21
"""The sample that the figures use has at most this many examples, and about this many values."""
MOST_GROUPS = 16
MOST_UNKNOWN_LABELS = 10


class Groups(NamedTuple):
    """Sorts the examples into the groups that figures tell apart by colour."""

    codes: Ints
    """Each example has an index into the names here, or -1."""
    names: list[str]
    left_out: int


@dataclass(frozen=True)
class Study:
    model: Model
    examples: Examples
    normal: Normal = None

    @classmethod
    def of(cls, model: Model, data: Source, normal: Normal = None, **reading: Any) -> "Study":
        return cls(model, metrics.examples_with_any_labels(model, data, None, normal, Reading(**reading)), normal)

    @cached_property
    def outputs(self) -> Outputs:
        return self.examples.outputs(self.model)

    @cached_property
    def predicted(self) -> NDArray[Any]:
        """Returns each example's answer: an index into the labels, or a column for each label."""
        if self.model.chooses:
            return self.outputs["prediction"][:, 0]
        return self.model.answers(self.outputs).reshape(len(self.examples), -1)

    @cached_property
    def real(self) -> Floats:
        return self.model.real(self.outputs)

    @cached_property
    def truth(self) -> Targets | None:
        """Returns the right answers, in the form of `predicted`, or None if the data has none."""
        recordings = self.examples.recordings
        if self.model.task == Task.CLUSTER or not recordings.answers.shape[1]:
            return None
        if recordings.label_from in ("folder", "file") and not self.paths_are_labels:
            return None
        y, given, labels = metrics.truth_of(self.model, self.examples, self.normal)
        return Targets(y.reshape(self.predicted.shape), given, labels) if given.any() else None

    @property
    def paths_are_labels(self) -> bool:
        """Says whether the names of files or folders are labels for this model. As a rule they are if it knows one."""
        model = self.model
        if model.task == Task.MULTILABEL:
            return True
        names = {identity(name) for name in self.examples.labels()[1]}
        if model.task == Task.ANOMALY and (len(names) != 1 or self.normal is not None):
            return True  # with several names, the user is asked which are normal
        known = [*model.labels, *trained_normal(model.facts), *model.facts.get("anomalies", ())]
        return bool(names & set(map(identity, [*known, *spelled_out(self.normal)])))

    @property
    def labels(self) -> list[str]:
        """Returns the model's labels, and then any others that the data has."""
        labels = self.truth.labels if self.truth and self.model.chooses else self.model.labels
        return [f"cluster {x}" if self.model.task == Task.CLUSTER and x != "noise" else str(x) for x in labels]

    @cached_property
    def scores(self) -> metrics.Report | None:
        """Returns the scores that `evaluate` gives."""
        if self.model.task == Task.CLUSTER:
            return metrics.clustering(self.model, self.examples) | {"out_of_range": self.hits.report}
        if not self.truth:
            return None
        report = metrics.scored(self.model, self.truth._replace(labels=tuple(self.labels)), self.outputs)
        if self.model.task == Task.ANOMALY:
            report["alarm"] = metrics.alarm_scores(self.truth, self.levels["level"][:, 0])
        return report | {"out_of_range": self.hits.report}

    @cached_property
    def levels(self) -> Outputs:
        """Returns what a detector's alarm gives for each example."""
        return alarms_over_time(self.model, self.examples, self.outputs)

    @cached_property
    def performance(self) -> Performance:
        return performance_of(self.model, self.examples, self.outputs)

    @cached_property
    def events(self) -> metrics.Report | None:
        """Returns the scores on a stream, for a model that was trained for events."""
        return event_scores(self.model, self.performance) if self.model.events else None

    @cached_property
    def hits(self) -> Hits:
        return self.examples.out_of_range(self.model, self.outputs["out_of_range"])

    @property
    def alarms(self) -> int:
        """Returns how many alarms a detector raises."""
        return int((self.predicted == 0).sum())

    def badness(self, score: float | None) -> float:
        """Returns a sort key for a share of right answers or an RMSE: greater is worse, and no score is least."""
        if score is None:
            return -np.inf
        return score if self.model.task == Task.REGRESS else -score

    @property
    def has_time(self) -> bool:
        """Says whether one example follows another in time, as windows do."""
        return bool(self.examples.recordings.rate_hz) or self.model.contract.window > 1

    @property
    def notes(self) -> list[str]:
        unknown = self.labels[len(self.model.labels) :]
        notes = [f'The model does not know the label "{x}".' for x in unknown[:MOST_UNKNOWN_LABELS]]
        if self.truth and (without := (~self.truth.given).sum()):
            notes.append(f"The scores leave out {without:,} examples with no label.")
        if self.model.task == Task.ANOMALY and not self.truth and self.examples.recordings.label_from:
            notes.append("The detector does not know this data's name. To score it, say with --normal what is normal.")
        return self.examples.notes + notes + self.hits.notes

    @cached_property
    def looks_like_training_data(self) -> bool:
        """Guesses whether this is the training data, by the number of examples and by each offset and step."""
        facts = self.model.facts
        own = self.model.contract
        if len(self.examples) != facts.get("examples"):
            return False
        if "options" not in facts:
            return own.bits != 8  # an int8 network's recordings set nothing in it
        return (
            fit_contract(own.channels, self.examples.recordings.values, own.window, own.bits).channels == own.channels
        )

    @cached_property
    def groups(self) -> Groups:
        """Groups examples by the commonest classes, label sets or target quartiles: true ones, or else predicted."""
        y, given = self.truth[:2] if self.truth else (self.predicted, np.ones(len(self.examples), bool))
        names = self.labels
        if self.model.task == Task.REGRESS:
            edges = np.unique(np.quantile(y[given, 0], np.linspace(0, 1, 5)))
            names = [f"{number(a)} to {number(b)}" for a, b in pairwise(edges)] or [number(edges[0])]
            y = np.searchsorted(edges[1:-1], y[:, 0])
        elif self.model.task == Task.MULTILABEL:
            sets, y = np.unique(y, axis=0, return_inverse=True)
            names = [" + ".join(compress(names, flags)) or "none" for flags in sets]
        sizes = pd.Series(y.ravel()[given]).value_counts()
        kept = sizes.index[:MOST_GROUPS].sort_values(ascending=self.model.task != Task.ANOMALY)  # alarms in orange
        codes = np.where(given, kept.get_indexer(pd.Index(y.ravel())), -1)
        return Groups(codes, [names[at] for at in kept], len(sizes) - len(kept))

    @cached_property
    def rows(self) -> Ints:
        """Picks a bounded sample in random order, and after it a few of each group, so that rare ones show."""
        order = np.random.default_rng(0).permutation(len(self.examples))
        most = int(np.clip(SAMPLE_VALUES // self.model.graph.input.size, 8, SAMPLE_EXAMPLES))
        codes = self.groups.codes[order]
        few = [order[codes == at][: 1 + most // 100] for at in range(len(self.groups.names))]
        return np.asarray(pd.unique(np.concatenate([order[:most], *few])))

    @cached_property
    def windows(self) -> Floats:
        """Returns the sample's real values."""
        return np.concatenate(list(self.examples[self.rows].batches())).astype(np.float64)

    @cached_property
    def counts(self) -> NDArray[Any]:
        return self.model.contract.quantize(self.windows)

    @cached_property
    def hearing(self) -> Hearing | None:
        return hearing_of(self.model)

    @cached_property
    def signals(self) -> NDArray[Any]:
        """Returns what the features are computed from: the sample's counts, or its frames of sound."""
        return self.hearing.values(self.hearing.frames, self.counts) if self.hearing else self.counts

    @cached_property
    def feature_row(self) -> Row | None:
        return feature_row(self.model, self.counts)

    @cached_property
    def features(self) -> Floats:
        """Returns the sample's features, standardised. They are the model's own, if it has any."""
        X = self.feature_row.values[:, 0] if self.feature_row else described(self.signals)
        return np.asarray((X - X.mean(axis=0)) / X.std(axis=0).clip(1e-9))
