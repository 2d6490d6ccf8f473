"""An encoder turns a time series into a row of numbers, from which a head answers."""
