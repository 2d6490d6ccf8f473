import json
import os
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from threading import Event, Timer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec

from edge_ml.errors import InputError
from gateway.assembly import assemble
from gateway.config import Access, configured
from gateway.mqtt import topics
from gateway.mqtt.connection import connection
from gateway.mqtt.link import PASSWORD_VARIABLE
from gateway.mqtt.visit import Visit
from sensors_sim.broker import Broker, find_mosquitto, free_port
from sensors_sim.gateway_process import running_gateway
from tests.support.environment import program
from tests.support.families import fitted
from tests.support.mqtt import results_on, send, wait_until
from tests.support.streams import block, ends

pytestmark = pytest.mark.skipif(not find_mosquitto(), reason="mosquitto is not installed")
protocols = pytest.mark.parametrize("protocol", ["3.1.1", "5"])
PASSWORD = "sésame ouvre"


def certify(folder, name, issuer=None, host=None):
    """Writes NAME.crt and NAME.key. With no issuer, it is a CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signer_name = issuer or (key, subject)
    times = now - timedelta(1), now + timedelta(1)
    builder = x509.CertificateBuilder(signer_name, subject, key.public_key(), x509.random_serial_number(), *times)
    for extension, critical in [
        (x509.BasicConstraints(not issuer, None), True),
        (x509.KeyUsage(True, False, False, False, False, not issuer, False, False, False), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
        (x509.SubjectAlternativeName([host or x509.DNSName(f"{name}.invalid")]), False),
    ]:
        builder = builder.add_extension(extension, critical)
    (folder / f"{name}.crt").write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(pem.Encoding.PEM))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    return key, subject


def certify_by_the_manual(folder):
    """The commands of `man mosquitto-tls`. Its CA states no key usage, and the host is only a common name."""
    for words in (
        "req -new -x509 -days 2 -extensions v3_ca -keyout manual-ca.key -out manual-ca.crt -nodes -subj /CN=workshop",
        "genrsa -out manual.key 2048",
        "req -out manual.csr -key manual.key -new -subj /CN=localhost",
        "x509 -req -in manual.csr -CA manual-ca.crt -CAkey manual-ca.key -CAcreateserial -out manual.crt -days 2",
    ):
        subprocess.run([program("openssl"), *words.split()], cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker with a listener of each kind, and what turns a few words into the settings for one."""
    folder = tmp_path_factory.mktemp("secured")
    authority, loopback = certify(folder, "ca"), x509.IPAddress(ip_address("127.0.0.1"))
    certify(folder, "stranger", certify(folder, "other-ca"))
    for name, host in (("server", loopback), ("elsewhere", None), ("client", None)):
        certify(folder, name, authority, host)
    certify_by_the_manual(folder)
    subprocess.run([program("mosquitto_passwd"), "-b", "-c", folder / "users", "pi", PASSWORD], check=True)
    (folder / "right").write_text(PASSWORD + "\r\n", "utf-8-sig")
    (folder / "wrong").write_text(PASSWORD + "-toi")
    fitted("linear-svm").save(folder / "motor.edgeml")

    def tls(name):
        return [f"cafile {folder}/ca.crt", f"certfile {folder}/{name}.crt", f"keyfile {folder}/{name}.key"]

    listeners = {
        "login": [f"password_file {folder}/users"],
        "tls": [*tls("server"), "allow_anonymous true"],
        "misnamed": [*tls("elsewhere"), "allow_anonymous true"],
        "manual": [*tls("manual")[1:], f"cafile {folder}/manual-ca.crt", "allow_anonymous true"],
        "mutual": [*tls("server"), "require_certificate true", "use_identity_as_username true"],
    }
    ports = {name: free_port() for name in listeners}
    broker = Broker(
        folder, extra=[x for n, lines in listeners.items() for x in (f"listener {ports[n]} 127.0.0.1", *lines)]
    )
    settings = folder / "mosquitto.conf"
    settings.write_text("per_listener_settings true\n" + settings.read_text())

    def access(where, **files):
        scheme, listener = where.split()
        user = {"username": "pi"} if listener == "login" else {}
        return (
            {"broker": f"{scheme}://127.0.0.1:{ports[listener]}"}
            | user
            | {f"{key}_file": str(folder / name) for key, name in files.items()}
        )

    with broker:
        yield broker, access, folder / "motor.edgeml"


def options(access):
    return [word for key, value in access.items() for word in (f"--{key.replace('_', '-')}", value)]


def assert_refused(access, model, state, words):
    """Both a gateway and a command's own connection."""
    routes, stop = [{"model": str(model), "engine": "numpy"}], Event()
    gateway = assemble(configured(access | {"state": str(state), "route": routes}, "test"))
    (patience := Timer(20, stop.set)).start()
    try:
        with pytest.raises(InputError, match=words):
            gateway.run(stop)
    finally:
        patience.cancel()
    with pytest.raises(InputError, match=words), connection(Access(**access), "sensors/+/data"):
        pass


@protocols
@pytest.mark.parametrize(
    ("where", "files"),
    [
        ("mqtt login", {"password": "right"}),
        ("mqtts mutual", {"ca": "ca.crt", "cert": "client.crt", "key": "client.key"}),
    ],
)
def test_results_come_over_a_secured_connection(secured, tmp_path, protocol, where, files):
    broker, access, model = secured
    given, results = access(where, **files) | {"protocol": protocol}, []
    with (
        running_gateway(model, broker.address, tmp_path, *options(given), "--engine", "numpy") as closing,
        connection(Access(**given), topics.RESULTS.format("+"), results.append),
    ):
        send(broker, [block(0, 1600)])  # several TLS records
        wait_until(lambda: len(results) == 49)
    assert "ouvre" not in (tmp_path / "log").read_text() + json.dumps(closing)


@protocols
@pytest.mark.parametrize(
    ("where", "files", "words"),
    [
        ("mqtt login", {"password": "wrong"}, "refused the login"),
        ("mqtt login", {}, "refused the login"),
        ("mqtts tls", {}, "is not trusted"),
        ("mqtts tls", {"ca": "other-ca.crt"}, "is not trusted"),
        ("mqtts misnamed", {"ca": "ca.crt"}, "is not trusted: IP address mismatch"),
        ("mqtts mutual", {"ca": "ca.crt"}, "a client certificate"),
        ("mqtts mutual", {"ca": "ca.crt", "cert": "stranger.crt", "key": "stranger.key"}, "a client certificate"),
        ("mqtt tls", {}, "is for TLS, write mqtts://"),
        ("mqtts login", {"ca": "ca.crt"}, "is not for TLS, write mqtt://"),
    ],
)
def test_a_refusal_is_said_plainly(secured, tmp_path, protocol, where, files, words):
    _, access, model = secured
    assert_refused(access(where, **files) | {"protocol": protocol}, model, tmp_path, words)


def test_a_ca_made_by_mosquittos_manual_is_trusted_on_any_python(secured, tmp_path, monkeypatch):
    usual_context = ssl.create_default_context

    def context_of_python_3_13(**options):
        context = usual_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", context_of_python_3_13)
    _, access, model = secured
    by_address = access("mqtts manual", ca="manual-ca.crt")
    by_name = by_address | {"broker": by_address["broker"].replace("127.0.0.1", "localhost")}
    with connection(Access(**by_name)) as client:
        assert client.is_connected()
    visit = Visit(Access(**by_name))
    assert visit.log_in()
    visit.leave()
    assert_refused(by_address, model, tmp_path / "a", "is not trusted: IP address mismatch")
    other_ca = access("mqtts manual", ca="ca.crt")["ca_file"]
    assert_refused(by_name | {"ca_file": other_ca}, model, tmp_path / "b", "is not trusted")


def test_a_password_from_the_environment_works_and_is_never_shown(secured, command, monkeypatch):
    _, access, model = secured
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    with connection(Access(**access("mqtt login"))) as client:
        assert client.is_connected()
    words = "gateway", model, "--engine", "numpy", "--json", *options(access("mqtt login"))
    done = command(*words, expect=2, env=os.environb | {PASSWORD_VARIABLE.encode(): b"hunter2\xff"})
    assert "refused the login" in done.stderr
    assert "hunter2" not in done.stderr + done.stdout


@pytest.mark.parametrize(
    ("where", "files", "words"),
    [
        ("mqtt tls", {"ca": "ca.crt"}, "Certificates are for TLS"),
        ("mqtts tls", {"ca": "right"}, "They are PEM files"),
        ("mqtts tls", {"cert": "client.crt", "key": "server.key"}, "Cannot use"),
        ("mqtts tls", {"key": "client.key"}, "needs its --cert-file"),
        ("mqtt tls", {"password": "right"}, "needs a --username"),
    ],
)
def test_settings_that_cannot_work_are_refused(secured, where, files, words):
    with pytest.raises(InputError, match=words), connection(Access(**secured[1](where, **files))):
        pass


@protocols
def test_a_refused_subscription_is_said_plainly(motor_files, tmp_path, protocol):
    prefix = Path(find_mosquitto()).parents[1]
    plugins = [path for depth in ("lib*", "lib*/*") for path in prefix.glob(f"{depth}/mosquitto_dynamic_security.so")]
    if not plugins:
        pytest.skip("mosquitto has no dynamic-security plugin")
    rights = {"defaultACLAccess": {"subscribe": False, "publishClientSend": True}, "clients": [], "roles": []}
    (tmp_path / "rights.json").write_text(json.dumps(rights))
    with Broker(tmp_path, extra=[f"plugin {plugins[0]}", f"plugin_opt_config_file {tmp_path}/rights.json"]) as broker:
        access = {"broker": str(broker.address), "protocol": protocol}
        assert_refused(access, motor_files[0], tmp_path / "state", r"refused the subscription to sensors/\+/data")


def test_under_mqtt_5_the_broker_keeps_what_comes_while_the_gateway_is_away(broker, motor_files, tmp_path):
    words = motor_files[0], broker.address, tmp_path / "state", "--protocol", "5", "--engine", "numpy"
    with running_gateway(*words):
        pass
    send(broker, [block(first, 4) for first in range(0, 1600, 4)])
    broker.stop()
    broker.start()
    with results_on(broker) as results, running_gateway(*words) as closing:
        wait_until(lambda: len(results) == 49)
    assert ends(results.values()) == list(range(63, 1600, 32))
    assert closing["counts"] == {"taken": 400, "results": 49}
