"""Words the messages about a broker that refuses, limits or loses something."""

import ssl

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from gateway.mqtt.link import BrokerLimits
from gateway.mqtt.topics import BrokerAddress

HANG_UPS = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


def login(broker: BrokerAddress, reason: object) -> str:
    if reason == "Unsupported protocol version":
        return f"The broker at {broker} does not speak this version of MQTT. Give the other as --protocol."
    if reason == "Retain not supported":
        return f"The broker at {broker} keeps no retained messages. In mosquitto, set retain_available true."
    if reason == "QoS not supported":
        return f"The broker at {broker} takes no QoS 1. In mosquitto, raise max_qos."
    if reason == "Client identifier not valid":
        return (
            f"The broker at {broker} refused the client id or the keep-alive. In mosquitto, check clientid_prefixes "
            "and max_keepalive; --protocol 5 follows any max_keepalive."
        )
    return (
        f"The broker at {broker} refused the login: {reason}. Check --username, and the password in "
        "EDGE_ML_MQTT_PASSWORD or --password-file."
    )


def subscription(broker: BrokerAddress, topic_filter: str, reason: object) -> str:
    return f"The broker at {broker} refused the subscription to {topic_filter}: {reason}. Check this user's rights."


def result(topic: str, code: int) -> str:
    """Explains why the broker refused a result, by its MQTT 5 reason code."""
    try:
        reason = str(ReasonCode(PacketTypes.PUBACK, identifier=code))
    except (KeyError, ValueError):
        reason = f"reason code {code:#x}"
    return f"The broker drops the results on {topic}: {reason}. Check that this user may write to that topic."


def limits(found: BrokerLimits) -> list[str]:
    lines = []
    if not found.retain:
        lines.append(
            "The broker keeps no retained messages (retain_available in mosquitto). The gateway runs, but only "
            "clients that are already subscribed see its status, and deploy cannot reach it."
        )
    if not found.qos:
        lines.append(
            "The broker takes only QoS 0 (max_qos in mosquitto). The gateway runs, but messages and results that are "
            "on their way when a connection ends are lost, and deploy cannot reach it."
        )
    return lines


def absence(seconds: float, nothing_kept: bool) -> str:
    lasted = f"{seconds:.1f}" if seconds < 10 else f"{seconds:,.0f}"
    if nothing_kept:
        return f"The gateway was away for up to {lasted} s. The broker kept nothing that devices sent meanwhile."
    return (
        f"The gateway was away for up to {lasted} s. What devices sent meanwhile at QoS 0 is lost. At QoS 1, so is "
        "what overflowed the broker's queue: mosquitto keeps 1,000 messages, unless max_queued_messages is raised."
    )


def handshake(broker: BrokerAddress, error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of {broker} is not trusted: {error.verify_message.rstrip('.')}. Give the CA that signed "
            "it as --ca-file, and the broker by a name that the certificate has."
        )
    return hang_up(broker, error.reason or "")


def hang_up(broker: BrokerAddress, why: str = "") -> str:
    """Explains a broker that hung up before it answered the login. `why` is OpenSSL's or the system's reason."""
    certificate = "a client certificate that it trusts, as --cert-file and --key-file"
    if not broker.tls:
        advice = f"If that port is for TLS, write {broker._replace(tls=True)}"
    elif "ALERT" in why:
        advice = f"It may want {certificate}"
    else:
        advice = f"If that port is not for TLS, write {broker._replace(tls=False)}; else it may want {certificate}"
    cause = f" ({why.lower().replace('_', ' ')})" if why else ""
    return f"The broker at {broker} hung up before the login{cause}. {advice}."
