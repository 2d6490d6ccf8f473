"""A local page on which to record, label, train and try a model, with a folder of plain files as the project."""
