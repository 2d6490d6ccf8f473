"""A front end turns the samples of a window into the time series that an encoder reads."""
