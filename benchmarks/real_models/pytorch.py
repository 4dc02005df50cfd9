"""What the exports share: PyTorch's two exporters, and seeded weights."""

import torch


class Wrapped(torch.nn.Module):
    """`function(model, *inputs)` as a module that can be exported."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(model, file, inputs, outputs=("output",), *, dynamo: bool, **options) -> str:
    """Writes the file, and names the exporter. Both of PyTorch's are in use, and they write unlike graphs."""
    torch.onnx.export(
        model.eval(),
        tuple(torch.as_tensor(array) for array in inputs.values()),
        file,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamo=dynamo,
        opset_version=None if dynamo else 17,
        external_data=False,
        verbose=False,
        **options,
    )
    return f"the {'dynamo' if dynamo else 'TorchScript'} exporter of PyTorch {torch.__version__}"


@torch.no_grad()
def seed_weights(model, batch):
    """Weights under which every layer matters: the usual initial ones switch residual branches off, and hide faults."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        draw(name, parameter)
    model.eval()
    # In training mode and with this momentum, a batch norm takes on the statistics of the batch.
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            norm.train().momentum = 1.0
    model(torch.as_tensor(batch))
    model.eval()


def draw(name: str, parameter) -> None:
    is_norm_scale = parameter.abs().max().item() in (0, 1)
    if "relative_position" in name:
        parameter.normal_(std=0.5)
    elif "gamma" in name:  # The scale of a residual branch.
        parameter.uniform_(0.1, 0.3)
    elif parameter.ndim > 1:
        fan_in = parameter[0].numel()
        parameter.normal_(std=fan_in**-0.5)
    elif name.endswith("bias"):
        parameter.normal_(std=0.1)
    elif is_norm_scale:
        parameter.uniform_(0.5, 1)
    else:  # The slope of a PReLU.
        parameter.uniform_(0.05, 0.45)
