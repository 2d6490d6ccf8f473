"""edge-ml deploy."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from edge_ml.cli import options as opt
from edge_ml.cli import show
from edge_ml.errors import InputError

SHOWN_ID_DIGITS = 12


@opt.connects
def deploy(
    model: Annotated[str | None, Argument(metavar="MODEL", help="A .edgeml, .onnx or .tflite file.")] = None,
    key: Annotated[Path | None, Option(metavar="FILE", help="The private key to sign with.")] = None,
    new_key: Annotated[
        Path | None, Option(metavar="FILE", help="Only make a key pair: FILE, and FILE.pub for the gateways.")
    ] = None,
    gateway: Annotated[
        list[str] | None, Option(metavar="NAME", help="May be repeated. [default: all that the broker knows]")
    ] = None,
    route: Annotated[str | None, Option(metavar="NAME", help="For gateways that have several routes.")] = None,
    rollback: Annotated[
        bool, Option("--rollback", help="Withdraw MODEL (a file, or its id): who runs it goes back to the one before.")
    ] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", min=1, help="How long to wait for answers.")] = 60,
    serial: Annotated[
        int | None, Option(min=0, max=2**53, help="Must rise with each order. [default: the time in ms]")
    ] = None,
    json: opt.Json = False,
    *,
    access: opt.Access,
) -> None:
    """Sign a model, send it to running gateways, and wait for their answers. Exits 1 unless all take it."""
    from gateway.config import Access
    from gateway.updates import deploying, signing

    if new_key and not (model or key):
        public = signing.make_keys(new_key)
        if json:
            return show.as_json({"private_key": str(new_key), "public_key": str(public)})
        return print(f"Keep {new_key} secret. Copy {public} to each gateway, and give it there as --update-key.")
    if new_key or not (model and key):
        raise InputError("Give a MODEL and a --key; with --rollback, the MODEL to withdraw. Or give --new-key alone.")
    if access.get("protocol", "5") not in ("3.1.1", "5"):
        raise InputError("--protocol is 3.1.1 or 5.")
    signer = signing.private_key(key)
    order = deploying.order_for(model, rollback, route, serial)
    outcomes = deploying.deploy(Access(**access), order, signer, gateway or [], timeout)
    if json:
        show.as_json({"serial": order.serial, "gateways": outcomes})
    else:
        rows = [
            [name, each["outcome"], (each["model"] or "")[:SHOWN_ID_DIGITS], each["reason"]]
            for name, each in outcomes.items()
        ]
        show.table(rows, ["gateway", "outcome", "runs", ""])
    raise Exit(any(each["outcome"] != "took" for each in outcomes.values()))
