"""This front end hands the samples on as they are."""

from dataclasses import dataclass

from edge_ml.features.series import TimeSeries
from edge_ml.stages.chain import Chain, FrontEnd


@dataclass(frozen=True, kw_only=True)
class RawSamples(FrontEnd):
    def series(self, chain: Chain) -> TimeSeries:
        return TimeSeries.of_samples(chain.contract)
