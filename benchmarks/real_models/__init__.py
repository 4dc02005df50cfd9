"""The recipes behind models.py: one function for each model, in a module for each way of getting it."""

import sys
import types

# timm imports torchvision, whose compiled operators load only beside the PyTorch build of the same index. No model here
# uses them, and without this module, which describes them to PyTorch, the rest of torchvision imports anyway.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("left out")
