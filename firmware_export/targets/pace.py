"""This module tells whether a chip keeps up with a model's samples."""

from edge_ml.model import Contract


def processor_share(cycles: float, contract: Contract, clock_hz: int | None) -> float | None:
    """Returns the share of a processor's time that these cycles in each hop take, or None without a clock or a rate."""
    if not clock_hz or not contract.rate_hz:
        return None
    return cycles * contract.rate_hz / contract.hop / clock_hz
