"""Whether a chip keeps up with a model's samples."""

from edge_ml.model import Contract


def processor_share(cycles: float, contract: Contract, clock_hz: int | None) -> float | None:
    """The share of its time that a processor takes for so many cycles in each hop. None without a clock or a rate."""
    if not clock_hz or not contract.rate_hz:
        return None
    return cycles * contract.rate_hz / contract.hop / clock_hz
