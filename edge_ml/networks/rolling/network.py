"""`rolled` makes a recurrent layer of each chain that it finds. Whatever it cannot roll stays as it is."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from edge_ml.ir.graph import ordered
from edge_ml.networks.layers import NO_LIMITS, AlongAxes, Conv, Dense, Layer, beneath_moves
from edge_ml.networks.network import ROUNDINGS, Network
from edge_ml.networks.normalise.picking import merged
from edge_ml.networks.rolling.chains import Chain
from edge_ml.networks.rolling.likeness import Likeness
from edge_ml.networks.rolling.pattern import Match, pattern_of

MAX_GUESSES = 64


def rolled(network: Network) -> Network:
    likeness = Likeness()
    tried: set[tuple[Layer, ...]] = set()
    while len(tried) < MAX_GUESSES and (ends := next((x for x in guesses(network, likeness) if x not in tried), None)):
        tried.add(ends)
        chain = chain_at(network, ends, likeness)
        if chain and (found := chain.replacements(network.input.shape[0])):
            network = rebuilt(network, found)
    return network


def guesses(network: Network, likeness: Likeness) -> Iterator[tuple[Layer, ...]]:
    """Yields layers in which steps may end: those that three users of the same weights read, or the parts of a join."""
    joins = [x.inputs for x in network.layers if x.kind == "concat" and len(x.inputs) >= 3]
    users = defaultdict(list)
    for layer in network.layers:
        if isinstance(layer, Dense | Conv):
            users[likeness[layer]].append(beneath_moves(layer.inputs[0], *ROUNDINGS))
    for read in users.values():
        for three in (read[-3:], read[len(read) // 2 - 1 :][:3]):
            if len(set(three)) == 3:
                if all(x.kind == "concat" for x in three):
                    yield from zip(*(map(beneath_moves, x.inputs) for x in three), strict=False)
                yield tuple(three)
    yield from joins


def chain_at(network: Network, ends: tuple[Layer, ...], likeness: Likeness) -> Chain | None:
    first, second, third, *_ = ends
    if not (pattern := pattern_of(first, second, third, likeness)):
        return None
    if not pattern.updates:
        is_plain = network.input.shape[0] == 1 and not network.is_int8 and not network.rounds
        is_whole = any(layer.inputs == ends for layer in network.readers[first])
        return Chain.without_state(pattern, ends) if is_plain and is_whole else None
    chain = Chain.of(pattern, network.layers)
    if len(chain.steps) < 2 or (network.is_int8 and not chain.starts_from_constants):
        return None
    return chain if chain.starts_from_constants else chain.from_zeros()


def rebuilt(network: Network, replaced: Match) -> Network:
    new = dict(replaced)
    for layer in ordered([network.output, *network.updates.values()], replaced):
        inputs = tuple(new[x] for x in layer.inputs)
        new[layer] = layer if inputs == layer.inputs else with_fewer_parts(replace(layer, inputs=inputs))
    updates = {held: new[update] for held, update in network.updates.items()}
    return replace(network, output=new[network.output], updates=updates)


def with_fewer_parts(new: Layer) -> Layer:
    """What joined the results of the steps now takes them from the recurrent layer at once."""
    if not isinstance(new, AlongAxes) or new.kind != "concat":
        return new
    first, *others = merged(new.inputs, *new.axes)
    is_all = not others and new.limits == NO_LIMITS and first.grid == new.grid
    return first if is_all else replace(new, inputs=(first, *others))
