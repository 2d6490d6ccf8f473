"""Each part gets its weights. Both forms of file keep them by position, as Keras does not rely on their names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from edge_ml.ir.node import require
from edge_ml.networks.keras.hdf5 import Entries, arrays_of, names_in
from edge_ml.networks.keras.parts import Part
from edge_ml.networks.layers import constant

STATISTICS = ("mean", "variance", "count")
"""These weights are never trained."""
LISTS = ("layers", "cells", "_layer_checkpoint_dependencies")
"""A .keras file keeps the members of a part under one of these names. The last is that of Keras 2.12 and 2.13."""


class Slot(NamedTuple):
    part: Part
    role: str


def roles_of(part: Part) -> list[str]:
    """Names a part's own weights, in the order in which Keras makes them."""
    kind, config = part.kind, part.config
    bias = ["bias"] if config.get("use_bias", True) else []
    gain = [role for role, option in (("gamma", "scale"), ("beta", "center")) if config.get(option, True)]
    if part.is_operator:
        return []
    if re.fullmatch(r"Dense|(Depthwise)?Conv\dD(Transpose)?", kind):
        return ["kernel", *bias]
    if kind.startswith("SeparableConv"):
        return ["kernel", "pointwise", *bias]
    if re.fullmatch(r"(CuDNN)?(LSTM|GRU|SimpleRNN)(Cell)?", kind):
        return ["kernel", "recurrent", *bias]
    return {
        "PReLU": ["alpha"],
        "BatchNormalization": [*gain, "mean", "variance"],
        "LayerNormalization": gain,
        "Normalization": [*STATISTICS] if config.get("mean") is None else [],
    }.get(kind, [])


def slots_of(part: Part) -> list[Slot]:
    return [Slot(each, role) for each in part.walk() for role in roles_of(each)]


def by_training(part: Part) -> tuple[list[Slot], list[Slot]]:
    """Returns the trainable weights and the others, each in Keras's order."""
    own = [Slot(part, role) for role in roles_of(part)]
    trained = [slot for slot in own if slot.role not in STATISTICS]
    others = [slot for slot in own if slot.role in STATISTICS]
    for child in part.children:
        more_trained, more_others = by_training(child)
        trained += more_trained
        others += more_others
    if part.config.get("trainable", True):
        return trained, others
    return [], trained + others if part.version < (3,) else slots_of(part)


def misfit(part: Part) -> str:
    return f"the weights of {part} are missing, or are not those that its options call for"


def could_be(slot: Slot, name: str, owners: set[str]) -> bool:
    """Checks a position against the weight's name. Old files do not say that an inner model is frozen."""
    *scopes, last = name.split("/")
    is_moving = slot.part.kind == "BatchNormalization" and slot.role in STATISTICS
    return is_moving == last.startswith("moving_") and (slot.part.name in scopes or owners.isdisjoint(scopes))


def in_h5(model: Part, entries: Entries) -> Iterator[tuple[Slot, Any]]:
    """An .h5 file has a flat list of weights for each layer that has any, with the trainable ones first."""
    groups = (f"model_weights/{name}" for name in dict.fromkeys(names_in(entries["model_weights"], "layer_names")))
    lists = [(group, names) for group in groups if (names := names_in(entries[group], "weight_names"))]
    for layer in filter(slots_of, model.children):
        trained, others = by_training(layer)
        require(lists, misfit(layer))
        group, names = lists.pop(0)
        require(len(names) == len(trained + others) == len(set(names)), misfit(layer))
        owners = {slot.part.name for slot in trained + others}
        for slot, name in zip(trained + others, names, strict=True):
            require(could_be(slot, name, owners), misfit(layer))
            yield slot, entries[f"{group}/{name}"]
    require(not lists, "it has more weights than its layers call for")


Tree = Mapping[str, Any]


def tree_of(entries: Entries) -> Tree:
    """Returns the datasets in nested dicts, which leaves out the groups that hold none."""
    root: dict[str, Any] = {}
    for path, entry in entries.items():
        if hasattr(entry, "dtype"):
            *groups, name = path.split("/")
            level = root
            for group in groups:
                level = level.setdefault(group, {})
            level[name] = entry
    return root


def groups_by_kind(tree: Tree) -> dict[str, list[Tree]]:
    """Members are named after their class, and numbered in their order: "dense", "dense_1", "p_re_lu"."""
    found = defaultdict(list)
    for name in sorted((name for key in LISTS for name in tree.get(key, ())), key=lambda name: (len(name), name)):
        group = next(tree[key][name] for key in LISTS if name in tree.get(key, ()))
        found[re.sub(r"_\d+$|_", "", name)].append(group)
    return found


def in_archive(part: Part, tree: Tree, seen: dict[str, tuple[Part, Tree]]) -> Iterator[tuple[Slot, Any]]:
    """A .keras file has a group for each part. A layer that several models share has one only where it is first met."""
    roles = roles_of(part)
    own = (tree.get("cell", tree) if "recurrent" in roles else tree).get("vars", {})
    require(len(own) == len(roles) or not (roles or part.children), misfit(part))
    yield from ((Slot(part, role), own[str(at)]) for at, role in enumerate(roles))
    for key, child in part.wrapped.items():
        yield from in_archive(child, tree.get(key, {}), seen)
    groups = groups_by_kind(tree)
    members = [each for each in part.members if slots_of(each)]
    for at, member in enumerate(members):
        left = groups[member.kind.lower()]
        if len(left) < sum(each.kind == member.kind for each in members[at:]) and member.name in seen:
            twin, group = seen[member.name]
            require(twin.config == member.config, misfit(member))
        else:
            require(left, misfit(member))
            group = left.pop(0)
        seen[member.name] = member, group
        yield from in_archive(member, group, seen)


def fill(model: Part, entries: Entries) -> None:
    pairs = list(in_h5(model, entries) if "model_weights" in entries else in_archive(model, tree_of(entries), {}))
    for (slot, _), values in zip(pairs, arrays_of(dataset for _, dataset in pairs), strict=True):
        slot.part.weights[slot.role] = constant(values).data
