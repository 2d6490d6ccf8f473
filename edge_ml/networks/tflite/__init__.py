"""These modules read TFLite files, float or int8."""
