"""A target holds what the generator does differently for one kind of processor. `kernels/catalogue.py` lists them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from edge_ml.ir import Op
from firmware_export.codegen.byte_layers import BYTE_LAYERS, ByteLayer
from firmware_export.codegen.winograd import WinogradLayer

Writers = Mapping[type[Op], Callable[..., Any]]


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    serves: str
    """The C's comments and errors name the processors in these words."""
    condition: str = ""
    """The preprocessor chooses the target if this holds. A target without a condition builds anywhere."""
    folders: tuple[str, ...] = ("plain",)
    """Each kernel comes from the first of these folders of `kernels/` that has it."""
    writers: Writers = field(default_factory=dict)
    """These take the place of the ops' own writers. A writer packs the weights that its code reads."""
    for_speed: Writers = field(default_factory=dict)
    """These writers also take the place of the ops' own, unless the C is optimized for size."""
    layers: tuple[type[ByteLayer], ...] = BYTE_LAYERS
    """An int8 layer is fused into the first of these ops that serves it. That op states its packing and its scratch."""
    pointer_reach: int | None = None
    """A kernel's pointers reach only this many bytes of tables, if there is a limit."""

    @property
    def fastest_layers(self) -> tuple[type[ByteLayer], ...]:
        """Returns the layers for `--optimize fastest`.

        A target asks for Winograd's by a kernel for it in its first folder, so one that only inherits keeps its layers.
        """
        own = files("firmware_export.kernels") / self.folders[0]
        has_winograd = any(path.name.startswith("winograd_") for path in own.iterdir())
        return (WinogradLayer, *self.layers) if has_winograd else self.layers

    @property
    def macro(self) -> str:
        return f"EML_{self.name.upper()}"
