"""paho's private names, which any of its releases may change, are used in one file."""

import ast
from pathlib import Path

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

ROOT = Path(__file__).parents[2]
PACKAGES = ("edge_ml", "firmware_export", "gateway", "sensors_sim", "benchmarks")


def private_names_of_paho():
    objects = Client(CallbackAPIVersion.VERSION2), MQTTMessage(), MQTTMessageInfo(0)
    return {name for each in objects for name in dir(each) if name.startswith("_") and not name.startswith("__")}


def names_used_in(path):
    """Attributes, methods that may override one, and strings that may be given to getattr."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(attr=name) | ast.FunctionDef(name=name) | ast.Constant(value=str(name)):
                yield name


def test_only_the_link_uses_private_names_of_paho():
    private = private_names_of_paho()
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    users = [path for path in sources if private.intersection(names_used_in(path))]
    assert users == [ROOT / "gateway" / "mqtt" / "link.py"]
