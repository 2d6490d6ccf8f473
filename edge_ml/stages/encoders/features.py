"""This encoder computes the features of `edge_ml.features`, and may scale them and reduce them by PCA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from edge_ml.errors import InputError
from edge_ml.features import FeatureRow, lower_features
from edge_ml.features.catalogue import KERNELS, VALUE
from edge_ml.features.columns import with_columns
from edge_ml.features.groups import Group, groups_of, terms_of
from edge_ml.features.kernels import USUALLY_KEPT
from edge_ml.features.pruning import without_unread
from edge_ml.features.series import TimeSeries, is_front_end
from edge_ml.features.sound import POOLED
from edge_ml.ir import Ints
from edge_ml.lowering import transform
from edge_ml.model import Model, Task
from edge_ml.model.metadata import Facts
from edge_ml.model.names import listed
from edge_ml.quantize.value import Value
from edge_ml.stages.chain import Chain, Encoder, Learner, Plan, Training
from edge_ml.stages.encoders.elimination import best_kernels, drawn_by_lot
from edge_ml.stages.fitting import scaler_for
from edge_ml.stages.heads.learners.kinds import KINDS, TREES
from edge_ml.stages.options import AUTO, FeatureOptions


def groups_in(series: TimeSeries, terms: Sequence[str]) -> tuple[Group, ...]:
    """Returns the features that the terms name. A front end that is named alone has its frames pooled."""
    own = [term for term in terms if not is_front_end(term)]
    return groups_of(series.layout, own or (POOLED if series.terms else ()))


def terms_for(row: FeatureRow) -> list[str]:
    """Returns the terms of `--features` that give this row."""
    return [*row.series.terms, *terms_of(row.series.layout, row.groups)]


@dataclass(frozen=True, kw_only=True)
class FeatureEncoder(FeatureOptions, Encoder):
    def planned(self, plan: Plan) -> Plan:
        is_searched = plan.model == AUTO and plan.features is None
        has_kernels = any(term.casefold().startswith(KERNELS.name) for term in listed(plan.features))
        if self.keep and not is_searched and not (has_kernels and plan.window != 1):
            raise InputError("--keep is the number of kernel features, so it needs --features kernels and a window.")
        return plan

    def learners(self, task: Task) -> Mapping[str, Learner]:
        return KINDS[task]

    def encoded(self, series: TimeSeries, chain: Chain, typical: NDArray[Any]) -> FeatureRow:
        row = lower_features(series, groups_in(series, chain.features), self.bands, typical)
        return row if chain.task.traits.supervised else drawn_by_lot(row, self.keep or USUALLY_KEPT, chain.seed)

    def selected(self, x: Value, y: NDArray[Any], rows: Ints, chain: Chain) -> tuple[Value, NDArray[np.bool_]]:
        return best_kernels(x, y, rows, self.keep or USUALLY_KEPT, chain)

    def prepared(self, x: Value, chain: Chain) -> Value:
        """Fits the scaler and the PCA, if any. Trees without PCA need no scaling, and read the integers themselves."""
        on_trees = chain.kind in TREES
        pca = self.pca
        if self.scale is not False and (not on_trees or pca is not None):
            x = transform(scaler_for(x, chain), x)
        if pca is not None:
            if not (0 < pca < 1 or pca in range(1, x.width + 1)):
                raise InputError(
                    f"--pca is a share of the variance below 1, or 1 to {x.width} components here, not {pca:g}."
                )
            with np.errstate(invalid="ignore"):  # shares of a variance of 0
                x = transform(PCA(pca if pca < 1 else min(int(pca), len(x.seen)), svd_solver="full").fit(x.real), x)
        return x.derive(x.node) if on_trees else x

    def pruned(self, model: Model, row: FeatureRow, chain: Chain) -> Model:
        """Leaves out the features that the head never reads, unless a memory learns on them."""
        return model if chain.memory else without_unread(model, row, self.bands)

    def finished(self, model: Model, training: Training) -> Model:
        row = training.row
        facts = Facts(features=terms_for(row), bands=self.bands, pca=None if self.pca is None else float(self.pca))
        if model.contract.window == 1:  # whatever was named, a single row is its own features
            facts["options"] = model.facts["options"] | {"features": ",".join(facts["features"]) or VALUE.name}
        model = replace(model, facts=model.facts | facts)
        return self.pruned(
            with_columns(model, row.series, list(compress(row.columns, training.kept))), row, training.chain
        )
