"""Runs .tflite files as any user would, without our package: python stock_tflite.py MODULE RESOLVER FILE..."""

import sys
from importlib import import_module

import numpy as np


def run(module, resolver, content, counts):
    runtime = import_module(f"{module}.interpreter")
    kernels = getattr(runtime.OpResolverType, resolver)
    interpreter = runtime.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    return interpreter.get_signature_runner()(counts=counts)


if __name__ == "__main__":
    for path in sys.argv[3:]:
        with open(path, "rb") as file:  # noqa: PTH123
            np.savez(f"{path}.out.npz", **run(*sys.argv[1:3], file.read(), np.load(f"{path}.npy")))
