"""This script reads a packed program from standard input, and prints the C of its `run` for the native engine.

Its argument names the instruction set.
"""

import sys

from edge_ml.ir import Program
from edge_ml.model import file_format
from firmware_export.codegen.source import batch_source
from firmware_export.kernels.hosts import HOST_TARGETS

if __name__ == "__main__":
    _, description = file_format.unpack(sys.stdin.buffer.read(), "the function")
    print(batch_source(Program.described(description).functions["run"], speed=True, targets=HOST_TARGETS[sys.argv[1]]))
