"""Broker addresses and topic names."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from edge_ml.errors import InputError

SAMPLES = "sensors/{}/data"
RESULTS = "edge-ml/{}/result"
STATUS = "edge-ml/gateways/{}/status"
FILTER = re.compile(r"(?:(?:[^/+#\0]*|\+)/)*(?:[^/+#\0]*|[+#])")
MAX_DEVICE_NAME = 256


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"mqtt://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def parse_broker(url: str) -> Address:
    try:
        parts = urlsplit(url if "//" in url else f"mqtt://{url}")
        if parts.scheme in ("mqtt", "tcp") and parts.hostname and "@" not in parts.netloc and parts.port != 0:
            return Address(parts.hostname.encode("idna").decode(), parts.port or 1883)
    except ValueError:
        pass
    raise InputError("--broker is written mqtt://HOST:PORT, with no user name or password.")


def check_filter(topic_filter: str) -> None:
    if not topic_filter or not FILTER.fullmatch(topic_filter):
        raise InputError(f'"{topic_filter}" is no topic filter: + stands for one whole level, and # for all the last.')


def check_level(name: str) -> None:
    if not re.fullmatch(r"[^/+#\x00-\x1f]{1,100}", name):
        raise InputError(f'"{name}" cannot be a level of a topic. Use up to 100 characters, without / + or #.')


def device_of(topic: str, topic_filter: str) -> str:
    """The middle of `sensors/<device>/data`; otherwise what the filter's wildcards matched, or the whole topic."""
    levels, pattern = topic.split("/"), topic_filter.split("/")
    if len(levels) == 3 and topic == SAMPLES.format(levels[1]):
        return levels[1]
    matched = [level for level, wanted in zip(levels, pattern, strict=False) if wanted == "+"]
    return "/".join(matched + levels[len(pattern) - 1 :] * (pattern[-1] == "#")) or topic
