"""A head answers one task from the row of an encoder. It is fitted with one of the `learners`."""
