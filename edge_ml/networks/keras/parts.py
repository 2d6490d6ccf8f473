"""A file's JSON becomes a tree of parts: models, their layers, and the cells and layers that those wrap."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from edge_ml.ir.node import require

Version = tuple[int, ...]
MAX_DEPTH = 16
MAX_NAME = 120
MODELS = ("Sequential", "Functional", "Model")
WRAPPED = ("layer", "backward_layer", "cell", "activation")
FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
WITHOUT_EFFECT = {
    *("name", "trainable", "autocast", "seed", "dropout", "recurrent_dropout", "unit_forget_bias"),
    *("momentum", "synchronized", "renorm_momentum", "unroll", "implementation", "use_cudnn", "zero_output_for_mask"),
    *("batch_shape", "batch_input_shape", "build_input_shape", "input_shape", "input_dim", "input_length", "optional"),
}
"""These options do not change what a layer gives at inference, where there is no mask."""
NEUTRAL = {
    **dict.fromkeys(("time_major", "renorm", "rms_scaling", "sparse", "ragged", "antialias"), False),
    **dict.fromkeys(("crop_to_aspect_ratio", "pad_to_aspect_ratio"), False),
    "groups": 1,
    "num_constants": 0,
    "fill_mode": "constant",
    "fill_value": 0,
}
"""A layer that does not read one of these options is only right if it has this value."""
FLOATS = (None, "float16", "bfloat16", "float32", "float64", "mixed_float16", "mixed_bfloat16", "_infer")
REQUIRED = object()


def shown(value: object) -> str:
    """Returns a value of the file as text that is fit for a message."""
    return "".join(filter(str.isprintable, str(value)[:MAX_NAME]))


@dataclass(eq=False)
class Part:
    """A part notes which of its options are read, so that any other can be refused."""

    kind: str
    name: str
    config: dict[str, Any]
    version: Version
    """This is the version of the Keras that wrote the file."""
    is_custom: bool
    calls: list[Any]
    """In a functional model, these are the arguments of each call of the layer."""
    wrapped: dict[str, "Part"]
    """These parts stand under the names of the attributes in which Keras keeps them."""
    members: list["Part"]
    """These are a model's layers or a stack's cells."""
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)

    def __str__(self) -> str:
        kind = self.config.get("function", self.kind) if self.is_operator else self.kind
        return f'{shown(kind)} (layer "{shown(self.name)}")'

    @property
    def is_operator(self) -> bool:
        """Returns whether this is a function that was applied to tensors. Some have the names of layers."""
        if self.version < (3,):
            return self.kind in ("TFOpLambda", "SlicingOpLambda")
        return self.kind == "Cast" or (self.config.keys().isdisjoint(("trainable", "dtype")) and not self.members)

    @property
    def children(self) -> list["Part"]:
        return [*self.wrapped.values(), *self.members]

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def option(self, name: str, default: Any = REQUIRED) -> Any:
        """Returns an option. The default is what versions of Keras without that option did."""
        self.read.add(name)
        require(name in self.config or default is not REQUIRED, f"it lacks the option {name}, so it is a custom layer")
        return self.config.get(name, default)

    def check_options(self) -> None:
        """Refuses any option that was not read and that could change the result."""
        dtype = self.option("dtype", None)
        policy = dtype["config"].get("name", dtype["class_name"]) if isinstance(dtype, dict) else dtype
        require(policy in FLOATS, f"it computes in {shown(policy)}. Save the float model, or convert it to TFLite")
        for name, value in self.config.items():
            is_settled = name in self.read or name in WITHOUT_EFFECT or name.endswith(FOR_TRAINING)
            require(is_settled or value in (None, NEUTRAL.get(name)), unsupported(name, value))


def unsupported(name: str, value: object) -> str:
    return f"its option {shown(name)}={shown(value)} is not supported"


def plain(entry: dict[str, Any]) -> Any:
    """Undoes the ways in which the versions of Keras write what JSON has no type for."""
    match entry:
        case {"class_name": "__tuple__" | "TensorShape", "items": value} | {"type": "ndarray", "value": value}:
            return value
        case {"class_name": "__tuple__" | "__numpy__" | "__tensor__", "config": {"value": value}}:
            return value
        case {"class_name": "__ellipsis__"}:
            return ...
        case {"class_name": "__slice__", "config": slice() as value}:
            return value
        case {"start": start, "stop": stop, "step": step}:
            return slice(start, stop, step)
    return {key: value for key, value in entry.items() if key != "shared_object_id"}


def is_part(entry: Any) -> bool:
    return isinstance(entry, dict) and "class_name" in entry and isinstance(entry.get("config"), dict | list)


def is_users(entry: dict[str, Any]) -> bool:
    """Returns whether a class or a function comes from outside Keras. Only a .keras file says so."""
    return str(entry.get("module", "keras")).partition(".")[0] not in ("keras", "tf_keras", "tensorflow")


def part_of(entry: dict[str, Any], version: Version, depth: int = 0) -> Part:
    require(depth <= MAX_DEPTH, f"it is nested over {MAX_DEPTH} deep")
    kind, config = str(entry["class_name"]), entry["config"]
    config = {"layers": config} if isinstance(config, list) else dict(config)  # a Sequential before Keras 2.2.3
    entries = {key: config.pop(key) for key in WRAPPED if is_part(config.get(key))}
    if kind == "Bidirectional":
        forward = entries["layer"]
        turned = forward | {"config": forward["config"] | {"go_backwards": not forward["config"].get("go_backwards")}}
        entries = {"forward_layer": forward, "backward_layer": entries.get("backward_layer", turned)}
        require(forward["class_name"] != kind and "layer" not in forward["config"], "Bidirectional wraps a wrapper")
    wrapped = {key: part_of(each, version, depth + 1) for key, each in entries.items()}
    listed = config.pop("layers") if kind in MODELS else config.pop("cells") if kind == "StackedRNNCells" else []
    members = [part_of(each, version, depth + 1) for each in listed]
    name = str(entry.get("name", config.get("name", kind)))
    return Part(kind, name, config, version, is_users(entry), entry.get("inbound_nodes", []), wrapped, members)


def parsed(text: str | bytes, version: Version) -> Part:
    return part_of(json.loads(text, object_hook=plain), version)
