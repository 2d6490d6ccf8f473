"""Decodes JSON of any shape: a sample, a list for each channel, or a list of rows."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from edge_ml.model import Contract
from edge_ml.model.names import folded
from gateway.decoding.envelope import check_wanted, device_in, find, seq_in
from gateway.decoding.payloads import Decoder, Rejected, Samples, check_unit, one_sample, packed, parse
from gateway.decoding.settings import Decoding, by_channel
from gateway.decoding.timestamps import TimeFinder


def with_folded_keys(node: Any) -> Any:
    if isinstance(node, dict):
        return {folded(key): with_folded_keys(value) for key, value in node.items()}
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return [with_folded_keys(each) for each in node]
    return node


def with_nan_for_null(node: Any) -> Any:
    """Lets `find` tell a value that is null from one that is left out."""
    if isinstance(node, dict):
        return {key: with_nan_for_null(value) for key, value in node.items()}
    if isinstance(node, list):
        return [with_nan_for_null(each) for each in node]
    return math.nan if node is None else node


def json_decoder(settings: Decoding, contract: Contract) -> Decoder:
    channels = contract.channels
    holds = bool(contract.hold_seconds)
    may_be_partial = settings.partial or holds
    places = settings.places(contract.names)
    positions, width = settings.positions(contract.names)
    # "t" and "seq" have their usual meaning unless a channel is there.
    usual_time = "" if "t" in places else "t"
    usual_seq = "" if "seq" in places else "seq"
    time_path = usual_time if settings.time is None else settings.time
    times = TimeFinder(settings, places)
    unit_paths = by_channel(settings.units, contract.names)
    units = [(unit_paths[channel.name], channel) for channel in channels if channel.name in unit_paths]
    spellings = Counter(map(folded, set(places)))
    loose = [folded(place) if spellings[folded(place)] == 1 else None for place in places]
    """Holds each place in folded form, or None where only letter case tells it from another."""

    def values_in(row: Any, partial: bool) -> list[Any]:
        if isinstance(row, list) and settings.rows is not None:
            if len(row) != width:
                raise Rejected("ragged_block", f"a row has {len(row)} values, and not {width}")
            return [row[at] for at in positions]
        values = [find(row, place) for place in places]
        if None not in values:
            return values
        if not isinstance(row, dict):
            raise Rejected("not_an_object", "the payload is not a JSON object")
        others = with_folded_keys({key: value for key, value in row.items() if key != time_path and key not in places})
        values = [find(others, place) if v is None and place else v for v, place in zip(values, loose, strict=True)]
        missing = [place for v, place in zip(values, places, strict=True) if v is None and place not in row]
        if partial and all(value is None for value in values):
            cause = "not_data" if settings.partial else "missing_channel"
            raise Rejected(cause, f'the payload has no "{places[0]}", nor any other channel')
        if missing and not partial:
            raise Rejected("missing_channel", f'the payload has no "{missing[0]}"')
        return values

    def samples_in(node: Any) -> Samples:
        values = values_in(with_nan_for_null(node) if holds else node, may_be_partial)
        lists = [place for place, value in zip(places, values, strict=True) if isinstance(value, list)]
        if lists and settings.renames and not settings.blocks:
            raise Rejected(
                "not_a_block",
                f'"{lists[0]}" is a list. For one of its values, write "{lists[0]}[0]" in channels. '
                "If they are samples in time, set blocks = true",
            )
        if not isinstance(values[0], list):
            return one_sample(values, contract) if may_be_partial else Samples(packed([values], channels))
        if not all(isinstance(column, list) and 0 < len(column) == len(values[0]) for column in values):
            raise Rejected("ragged_block", "a block's lists are empty or differ in length")
        return Samples(packed(list(zip(*values, strict=True)), channels))

    def decode(topic: str, payload: bytes) -> Sequence[Samples]:
        message = parse(payload)
        check_wanted(message, settings)
        if settings.rows is None:
            parts = [(message, samples_in(message))]
        elif not isinstance(rows := find(message, settings.rows), list) or not rows:
            raise Rejected("missing_channel", f'the payload has no list of rows at "{settings.rows}"')
        elif isinstance(rows[0], dict) and times.has_time(rows[0]):
            parts = [(row, samples_in(row)) for row in rows]
        else:
            parts = [(message, Samples(packed([values_in(row, False) for row in rows], channels)))]
        for path, channel in units:
            check_unit(find(message, path), channel)
        device = device_in(topic, message, settings)
        for node, samples in parts:
            samples.t, samples.ticks, samples.cycle = times.time_in(node)
            samples.device = device
        ordered = sorted((samples for _, samples in parts), key=lambda samples: samples.t or 0)
        ordered[0].seq = seq_in(message, settings, usual_seq)
        return ordered

    return decode
