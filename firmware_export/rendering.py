"""This module loads the Jinja templates: headers, the functions around a model, packages and the emulators' files."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from firmware_export.codegen import syntax
from firmware_export.codegen.feature_list import feature_list

ROOMS = ("codegen", "targets", "emulators", "packaging")

templates = Environment(
    loader=ChoiceLoader([PackageLoader(f"firmware_export.{room}") for room in ROOMS]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
templates.filters.update(
    literals=syntax.literals,
    float_literal=syntax.float_literal,
    string=syntax.string_literal,
    comment=syntax.comment,
    feature_list=feature_list,
)
