"""The receivers that the gateway is measured against: paho with an empty callback, and the usual scripts.

python -m benchmarks.receivers empty|onnx|sklearn PORT FOLDER
"""

import json
import pickle
import sys
from collections import defaultdict, deque
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

CHANNELS = ["ax", "ay", "az", "gx", "gy", "gz"]
WINDOW = 128
HOP = 32


def features(window):
    """Mean, std, min, max and five log octave bands for each channel."""
    import numpy as np

    bands = np.add.reduceat(np.abs(np.fft.rfft(window, axis=0)), [1, 4, 8, 16, 32])
    parts = window.mean(axis=0), window.std(axis=0), window.min(axis=0), window.max(axis=0), np.log1p(bands).ravel()
    return np.concatenate(parts, dtype=np.float32)


def windowed(folder):
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "script.onnx", options)
    windows = defaultdict(lambda: deque(maxlen=WINDOW))
    counts = defaultdict(int)

    def on_message(client, _data, message):
        body = json.loads(message.payload)
        device = message.topic.split("/")[1]
        values = [body[name] for name in CHANNELS]
        rows = list(zip(*values, strict=True)) if isinstance(values[0], list) else [values]
        windows[device].extend(rows)
        counts[device] += len(rows)
        if counts[device] >= WINDOW and not counts[device] % HOP:
            label = session.run(["label"], {"X": features(np.array(windows[device], np.float32))[None]})[0][0]
            client.publish(f"edge-ml/{device}/result", json.dumps({"t": body["t"], "prediction": str(label)}), qos=1)

    return on_message


def each_message(folder):
    pipeline = pickle.loads((folder / "script.pickle").read_bytes())

    def on_message(client, _data, message):
        body = json.loads(message.payload)
        device = message.topic.split("/")[1]
        label = pipeline.predict([[body[name] for name in CHANNELS]])[0]
        client.publish(f"edge-ml/{device}/result", json.dumps({"t": body["t"], "prediction": str(label)}), qos=1)

    return on_message


def empty(_folder):
    return lambda *_: None


CALLBACKS = {"empty": empty, "onnx": windowed, "sklearn": each_message}

if __name__ == "__main__":
    kind, port, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = CALLBACKS[kind](folder)
    client.on_connect = lambda *_: client.subscribe("sensors/+/data", qos=1)
    client.on_subscribe = lambda *_: client.publish("edge-ml/gateways/script/status", "online", qos=1)
    client.connect("127.0.0.1", port)
    client.loop_forever()
