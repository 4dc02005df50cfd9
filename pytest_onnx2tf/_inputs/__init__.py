"""Generated samples, and labels. Given samples are read by the converter's `_samples`, which calibration shares."""
