"""Figures of a whole data set, each gathered sample by sample: agreement, accuracy, and the user's metric."""
