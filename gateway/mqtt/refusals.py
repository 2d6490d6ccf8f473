"""Error messages for a broker that refuses a connection, a login or a subscription."""

import ssl

from gateway.mqtt.topics import Address

HANG_UPS = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


def login(broker: Address, reason: object) -> str:
    if reason == "Unsupported protocol version":
        return f"The broker at {broker} does not speak this version of MQTT. Give the other as --protocol."
    return (
        f"The broker at {broker} refused the login: {reason}. Check --username, and the password in "
        "EDGE_ML_MQTT_PASSWORD or --password-file."
    )


def subscription(broker: Address, topic_filter: str, reason: object) -> str:
    return f"The broker at {broker} refused the subscription to {topic_filter}: {reason}. Check this user's rights."


def handshake(broker: Address, error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"The certificate of {broker} is not trusted: {error.verify_message.rstrip('.')}. Give the CA that signed "
            "it as --ca-file, and the broker by a name that the certificate has."
        )
    return hang_up(broker, error.reason or "")


def hang_up(broker: Address, why: str = "") -> str:
    """For a broker that hung up before it answered the login. `why` is OpenSSL's or the system's reason, if any."""
    certificate = "a client certificate that it trusts, as --cert-file and --key-file"
    if not broker.tls:
        advice = f"If that port is for TLS, write {broker._replace(tls=True)}"
    elif "ALERT" in why:
        advice = f"It may want {certificate}"
    else:
        advice = f"If that port is not for TLS, write {broker._replace(tls=False)}; else it may want {certificate}"
    cause = f" ({why.lower().replace('_', ' ')})" if why else ""
    return f"The broker at {broker} hung up before the login{cause}. {advice}."
