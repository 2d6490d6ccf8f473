"""Implements `edge-ml deploy`."""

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
    relearn: Annotated[
        str | None, Option(metavar="DEVICE", help="In place of MODEL: this device learns its normal again.")
    ] = None,
    relearn_missing: Annotated[
        bool, Option("--relearn-missing", help="The devices whose memory is another model's learn again.")
    ] = False,
    forget: Annotated[
        str | None, Option(metavar="DEVICE", help="This device forgets, and the trained model answers for it.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="X", help="The detector's level goes by this, from 0.25 to 4. 1 is the usual.")
    ] = None,
    reset: Annotated[
        str | None, Option(metavar="DEVICE", help="This device's alarm starts anew, and its worst level is forgotten.")
    ] = None,
    timeout: Annotated[float, Option(metavar="SECONDS", min=1, help="How long to wait for answers.")] = 60,
    serial: Annotated[
        int | None, Option(min=0, max=2**53, help="Must rise with each order. [default: the time in ms]")
    ] = None,
    json: opt.Json = False,
    *,
    access: opt.Access,
) -> None:
    """Sign a model, or an order to a detector, and send it to running gateways. Exits 1 unless all take it."""
    from gateway.config import Access
    from gateway.updates import deploying, signing

    wishes = bool(model) + relearn_missing + sum(each is not None for each in (relearn, forget, sensitivity, reset))
    if new_key and not (wishes or key):
        public = signing.make_keys(new_key)
        if json:
            return show.as_json({"private_key": str(new_key), "public_key": str(public)})
        return print(f"Keep {new_key} secret. Copy {public} to each gateway, and give it there as --update-key.")
    if new_key or not key or wishes != 1 or (rollback and not model):
        raise InputError(
            "Give a MODEL and a --key; with --rollback, the MODEL to withdraw. In place of a MODEL, give one of "
            "--relearn, --relearn-missing, --forget, --sensitivity and --reset. Or give --new-key alone."
        )
    if access.get("protocol", "5") not in ("3.1.1", "5"):
        raise InputError("--protocol is 3.1.1 or 5.")
    signer = signing.private_key(key)
    if model:
        order = deploying.order_for(model, rollback, route, serial)
    elif sensitivity is not None:
        order = deploying.sensitivity_order(sensitivity, route, serial)
    elif reset is not None:
        order = deploying.reset_order(reset, route, serial)
    elif forget is not None:
        order = deploying.memory_order("forget", forget, route, serial)
    else:
        order = deploying.memory_order("relearn", relearn, route, serial)
    outcomes = deploying.deploy(Access(**access), order, signer, gateway or [], timeout)
    if json:
        show.as_json({"serial": order.serial, "gateways": outcomes})
    else:
        rows = []
        for name, each in outcomes.items():
            remark = each["reason"] or each.get("memories") or each.get("alarms")
            rows.append([name, each["outcome"], (each["model"] or "")[:SHOWN_ID_DIGITS], remark])
        show.table(rows, ["gateway", "outcome", "runs", ""])
    raise Exit(any(each["outcome"] != "took" for each in outcomes.values()))
