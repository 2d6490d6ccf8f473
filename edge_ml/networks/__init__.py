"""Every neural network becomes one `Network`, which is then lowered to integers, exactly or by calibration."""
