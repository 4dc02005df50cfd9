"""The converted model: what it declares, how it is run, and how its interface matches the model's."""
