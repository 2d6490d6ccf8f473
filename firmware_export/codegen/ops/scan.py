"""A scan is written as a loop over the rows that calls its body. The body's states lie on the stack."""

from edge_ml.ir import Node
from edge_ml.ir.scan import Scan
from firmware_export.codegen.loops import Buffer
from firmware_export.codegen.routines import Body, Change, dtype_of
from firmware_export.codegen.stages import Stage, writes_block


@writes_block(Scan)
def scan(stage: Stage, op: Scan, node: Node) -> None:
    body, width = op.body, op.row.size
    states = {state: Buffer(f"state{at + 1}", dtype_of(state), state.size) for at, state in enumerate(body.states)}
    given = {state: buffer.address() for state, buffer in states.items()}
    row, out = Buffer("row", dtype_of(op.row), width, writable=False), Buffer("out", stage.out.dtype, op.result.size)

    start = Body(stage.unit, given)
    start.start(body.states)
    first = stage.subroutine(f"{stage.name}_start", "A scan's first states.", (*states.values(),), start.body)
    step = Body(stage.unit, given | {op.row: row.address()})
    step.call(Change(body), dict.fromkeys(body.outputs, out.address()))
    parameters = row, *states.values(), out
    each = stage.subroutine(f"{stage.name}_step", "One step of a scan.", parameters, step.body)

    held = [stage.array(buffer.name, buffer.dtype, buffer.size).address() for buffer in states.values()]
    current = stage.array("current", row.dtype, width)
    stage.do(first, *held)
    with stage.loop("row", node.shape[0]) as at:
        with stage.loop("column", width) as column:
            stage.store(current, column, stage.read(node.inputs[0], at, column))
        stage.do(each, current.address(), *held, stage.out.address(at.times(op.result.size)))
