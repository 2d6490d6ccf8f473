"""These modules lower an int8 network's layers so that they give the very bytes of LiteRT's reference kernels.

Each rule takes a layer and a node for each of its inputs, and returns a node. A node holds its tensor's elements in
their own order, as a matrix of any shape.
"""
