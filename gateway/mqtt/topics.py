"""Parses brokers' addresses, and builds and compares topics."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from edge_ml.errors import InputError

LOCAL_BROKER = "mqtt://localhost:1883"
SAMPLES = "sensors/{}/data"
OURS = "edge-ml/"
RESULTS = OURS + "{}/result"
STATUS = OURS + "gateways/{}/status"
UPDATE = OURS + "gateways/{}/update"
ANSWER = OURS + "gateways/{}/answer"
PRESENCE = OURS + "gateways/{}/presence"
FILTER = re.compile(r"(?:(?:[^/+#\0]*|\+)/)*(?:[^/+#\0]*|[+#])")
MAX_FILTER_LENGTH = 1000
MAX_DEVICE_NAME = 256
PORTS = {"mqtt": 1883, "tcp": 1883, "mqtts": 8883, "ssl": 8883}


class BrokerAddress(NamedTuple):
    host: str
    port: int
    tls: bool = False

    def __str__(self) -> str:
        scheme = "mqtts" if self.tls else "mqtt"
        host = f"[{self.host}]" if ":" in self.host else self.host  # IPv6
        return f"{scheme}://{host}:{self.port}"


def parse_broker(url: str) -> BrokerAddress:
    try:
        parts = urlsplit(url if "//" in url else f"mqtt://{url}")
        if parts.scheme in PORTS and parts.hostname and "@" not in parts.netloc and parts.port != 0:
            usual = PORTS[parts.scheme]
            return BrokerAddress(parts.hostname.encode("idna").decode(), parts.port or usual, usual == PORTS["mqtts"])
    except ValueError:
        pass
    raise InputError("--broker is written mqtt://HOST:PORT or mqtts://HOST:PORT, with no user name or password.")


def check_filter(topic_filter: str) -> None:
    if not unshared(topic_filter) or not FILTER.fullmatch(topic_filter) or len(topic_filter) > MAX_FILTER_LENGTH:
        raise InputError(f'"{topic_filter}" is no topic filter: + stands for one whole level, and # for all the last.')


def check_level(name: str) -> None:
    if not re.fullmatch(r"[^/+#]{1,100}", name) or not name.isprintable():
        raise InputError(f'"{name}" cannot be a level of a topic. Use up to 100 characters, without / + or #.')


@lru_cache(2**14)
def level(text: str) -> str:
    """Makes one topic level of any text, by percent-encoding the characters that a level cannot hold."""
    return "".join(c if c.isprintable() and c not in "/+#%$" else quote(c, "", errors="replace") for c in text)


def unshared(topic_filter: str) -> str:
    """Returns the filter without the prefix of a shared subscription."""
    return re.sub(r"^(\$share/[^/]*|\$queue)(/|$)", "", topic_filter)


def union(one: str, other: str) -> str | None:
    """Returns the narrowest filter that covers two overlapping filters, or None if no topic matches both."""
    if one.startswith("$") != other.startswith("$"):
        return None
    levels: list[str] = []
    for a, b in zip_longest(one.split("/"), other.split("/")):
        if "#" in (a, b):
            return "/".join([*levels, "#"])
        if a is None or b is None or (a != b and "+" not in (a, b)):
            return None
        levels.append(a if a == b else "+")
    return "/".join(levels)


def uncovered(filters: Iterable[str]) -> list[str]:
    """Leaves out each filter whose topics another one all matches."""
    kept: list[str] = []
    for each in filters:
        if not any(union(other, each) == other for other in kept):
            kept = [other for other in kept if union(each, other) != each]
            kept.append(each)
    return kept


def device_of(topic: str, topic_filter: str) -> str:
    """Returns the middle of `sensors/<device>/data`; else what the filter's wildcards matched, or the whole topic."""
    levels = topic.split("/")
    pattern = topic_filter.split("/")
    if len(levels) == 3 and levels[1] and topic == SAMPLES.format(levels[1]):
        return levels[1]
    matched = [level for level, wanted in zip(levels, pattern, strict=False) if wanted == "+"]
    if pattern[-1] == "#":
        matched += levels[len(pattern) - 1 :]
    return "/".join(matched) or topic
