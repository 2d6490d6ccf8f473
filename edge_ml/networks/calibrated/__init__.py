"""These modules lower a float network's layers, with ranges that are calibrated on examples.

Each rule takes a layer and, for each of its inputs, a `View` of one example or a constant's array. It returns a `View`
of the result's elements in their order, which need not have the result's shape.
"""
