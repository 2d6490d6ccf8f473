"""These writers turn a forest into branches for speed, or into a table for size."""

from collections.abc import Callable

from edge_ml.ir import Node
from firmware_export.codegen import kernels
from firmware_export.codegen.fusion import Trees
from firmware_export.codegen.loops import (
    Buffer,
    Comment,
    Goto,
    Label,
    Negated,
    Operand,
    Return,
    Select,
    Store,
    Variable,
    expression,
    index,
)
from firmware_export.codegen.stages import Stage, writes_block


def add_votes(stage: Stage, votes: Buffer, chosen: Operand, count: Operand) -> None:
    if votes.dtype == "int32":
        stage.add(Store(votes, index(chosen), expression(count), "+="))
    else:
        stage.store(votes, chosen, votes[chosen] + count)


def return_if_won(stage: Stage, votes: Buffer, chosen: Operand) -> None:
    with stage.when(votes[chosen] >= 0):
        stage.put(0, 0, chosen)
        stage.add(Return())


def branch(stage: Stage, op: Trees, x: Node, at: int, tree: int, reached: dict[int, Label]) -> None:
    """Writes a tree from that split or leaf down.

    Equal leaves share their code, whose labels are gathered in `reached`.
    """
    if at < 0:
        stage.add(Goto(reached.setdefault(~at, Label(f"tree{tree}_leaf{~at}"))))
        return
    left, right = op.children[at].tolist()
    with stage.when(stage.read(x, 0, int(op.feature[at])) <= int(op.threshold[at])):
        branch(stage, op, x, left, tree, reached)
    branch(stage, op, x, right, tree, reached)


def as_branches(stage: Stage, op: Trees, x: Node) -> None:
    votes = stage.array("votes", "int32", op.leaves.shape[1])
    for chosen in range(votes.size):
        stage.store(votes, chosen, -op.majority)
    for tree, root in enumerate(op.roots.tolist(), 1):
        reached: dict[int, Label] = {}
        done = Label(f"tree{tree}_done")
        can_have_won = op.majority and 2 * tree > len(op.roots)
        branch(stage, op, x, root, tree, reached)
        for leaf, label in reached.items():
            stage.add(label)
            for chosen in op.leaves[leaf].nonzero()[0].tolist():
                add_votes(stage, votes, chosen, int(op.leaves[leaf, chosen]))
            if can_have_won:
                return_if_won(stage, votes, int(op.leaves[leaf].argmax()))
            stage.add(Goto(done))
        stage.add(done)
        stage.do(kernels.FORGET, votes.address())
    if not op.winner:
        for chosen in range(votes.size):
            stage.put(0, chosen, votes[chosen])
        return
    winner = stage.variable("winner", 0)
    if votes.size > 1:
        best = stage.variable("best", votes[0])
        for chosen in range(1, votes.size):
            with stage.when(votes[chosen] > best):
                stage.assign(best, votes[chosen])
                stage.assign(winner, chosen)
    stage.put(0, 0, winner)


def walk_to_leaf(stage: Stage, op: Trees, x: Node, at: Variable) -> None:
    """Writes the walk down one tree. It ends with `at` at -1 minus the leaf's number."""
    table = op.table
    feature = stage.table("features", table.feature, "The feature that each split tests.")
    threshold = stage.table("thresholds", table.threshold, "Up to this value, a split goes left.")
    left = stage.table("left", table.left, "On the left of each split: 0 for the next split, or leaf n as n + 1.")
    right = stage.table("right", table.right, "On the right of each split: a split, or leaf n as -1 - n.")
    with stage.repeat(at >= 0):
        with stage.when(stage.read(x, 0, feature[at]) <= threshold[at]):
            leaf = stage.let("leaf", left[at])
            stage.assign(at, Select(leaf.differs_from(0), Negated(leaf), at + 1))
        with stage.otherwise():
            stage.assign(at, right[at])


def count_leaf(stage: Stage, op: Trees, at: Variable, votes: Buffer) -> None:
    table, leaf = op.table, index(at).times(-1) + -1

    def vote(chosen: Operand, count: Operand) -> None:
        add_votes(stage, votes, chosen, count)
        if op.majority:
            return_if_won(stage, votes, chosen)

    if table.entries is None or table.starts is None:
        leaves = stage.table("leaves", table.votes, f"The votes of each distinct leaf: a row of {votes.size}.")
        with stage.loop("voted", votes.size) as chosen:
            vote(chosen, leaves[leaf.times(votes.size) + chosen])
        return
    starts = stage.table("starts", table.starts, "Each leaf's first entry.")
    entries = stage.table(
        "entries", table.entries, "Twice the class that an entry votes for, plus 1 if its leaf has more."
    )
    counts = stage.table("votes", table.votes, "The votes of each entry.")
    stage.assign(at, starts[leaf])
    entry = stage.variable("entry", 1)
    with stage.repeat((entry & 1).differs_from(0)):
        stage.assign(entry, entries[at])
        vote(stage.let("voted", entry >> 1), counts[at])
        stage.increase(at, 1)


def as_table(stage: Stage, op: Trees, x: Node) -> None:
    votes = stage.array("votes", "int32", op.leaves.shape[1]) if op.winner else stage.out
    with stage.loop("k", votes.size) as k:
        stage.store(votes, k, -op.majority)
    roots = stage.table("roots", op.table.roots, "Each tree's first split; a negative n is leaf -1 - n.")
    with stage.loop("tree", len(op.roots)) as tree:
        at = stage.variable("at", roots[tree])
        if op.feature.size:
            walk_to_leaf(stage, op, x, at)
        count_leaf(stage, op, at, votes)
    if op.winner:
        winner = stage.variable("winner", 0, "int")
        if votes.size > 1:
            with stage.loop("k", votes.size, start=1) as k:
                stage.assign(winner, Select(votes[k] > votes[winner], k, winner))
        stage.put(0, 0, winner)


@writes_block(Trees)
def trees(stage: Stage, op: Trees, node: Node, walk: Callable[[Stage, Trees, Node], None] = as_table) -> None:
    if op.majority:
        stage.add(Comment("Votes start below 0 by a majority: a class that gets to 0 has won."))
    walk(stage, op, node.inputs[0])


def trees_as_branches(stage: Stage, op: Trees, node: Node) -> None:
    """This writer is for speed. A forest that may not be branches stays a table."""
    trees(stage, op, node, as_branches if op.branches else as_table)
