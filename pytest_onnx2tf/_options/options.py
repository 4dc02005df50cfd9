"""Every option of a check, declared once.

The keywords of the functions, the marker and the fixture, the pytest options, the ini keys, the flags of the commands,
the fuzzer's list and the table in ``docs/options.md`` all derive from these fields.
"""

# ruff: noqa: RUF009  (option is dataclasses.field with a declaration)

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from pytest_onnx2tf._errors import UsageError
from pytest_onnx2tf._options import kinds, runtime_spec
from pytest_onnx2tf._options.declaration import DeclaredOptions, Tag, option, tagged
from pytest_onnx2tf._options.layout import IoLayout, LayoutArgument

T = TypeVar("T")
PerOutput: TypeAlias = Mapping[str, T] | T | None
"""One value for every output, or a mapping by output name."""
Shapes: TypeAlias = Mapping[str, Sequence[int]]
FilePath: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options(DeclaredOptions):
    """The keywords of ``check_parity``."""

    # The candidate.
    tflite: FilePath | bytes | None = option(
        kinds.repeatable(kinds.FILE),
        "check this file instead of converting; {stem} and {folder} are the model's",
        tags=Tag.ONE_CHECK_EACH,
        excludes=("converter", "convert_options"),
        because="a finished file leaves nothing to convert",
    )
    signature: str | None = option(
        kinds.NAME, "which signature of the file or the SavedModel to run, if not serving_default or the only one"
    )
    converter: Any = option(
        kinds.any_value("SPEC"),
        "the converter under test, if not the bundled one: a name, a function or a command",
        tags=Tag.FUZZED,
    )
    convert_options: Mapping[str, Any] | None = option(
        kinds.KEYWORDS, "keywords for the converter", tags=Tag.FUZZED, text_name="convert_option"
    )
    io_layout: LayoutArgument | None = option(
        kinds.LAYOUT,
        "onnx, channels_last or either; for a named tensor also a permutation",
        tags=Tag.ANY_GRAPH,
    )
    input_shapes: Shapes | None = option(
        kinds.SHAPES,
        "fix these input shapes, in the conversion and in generated inputs, as in x:1,3,224,224",
        text_name="shape",
    )
    runtime: runtime_spec.RuntimeSpec = option(
        kinds.repeatable(runtime_spec.KIND),
        f"what runs the file: {', '.join(runtime_spec.BUILT_IN)}, python:ENV, a function or a command",
        default="xnnpack",
        tags=Tag.ANY_GRAPH | Tag.ONE_CHECK_EACH,
    )
    timeout: float = option(
        kinds.POSITIVE,
        "seconds for each step: converting, loading, or running one batch of samples",
        default=600.0,
        tags=Tag.FUZZED,
    )

    # The samples.
    inputs: Any = option(
        kinds.repeatable(kinds.any_value("PATH", is_path=True)),
        "the samples: .npy, .npz or .pb files, folders or globs, arrays, or a function; else they are generated",
    )
    preprocess: Callable[[Path], Any] | str | None = option(
        kinds.FUNCTION, "a function that turns each file of the inputs and of the calibration into a sample"
    )
    seed: int = option(kinds.integer(0), "the seed of generated inputs", default=0)
    samples: int | None = option(
        kinds.integer(1), "how many samples to generate for each set of shapes, or to ask of a function"
    )
    shapes: Shapes | Sequence[Shapes] | None = option(
        kinds.SHAPE_SETS,
        "sets of input shapes at which to run the one file, on generated inputs",
        text_name="run_at",
        excludes=("inputs",),
        because="it sets the sizes of generated inputs",
    )
    feedback: Mapping[str, str] | None = option(
        kinds.FEEDBACK,
        "run the samples as steps, each side taking these inputs from its own last outputs",
        excludes=("shapes",),
        because="the sizes of a step follow from those of the last",
    )
    reference: Callable[[dict[str, Any]], Any] | FilePath | bytes | None = option(
        kinds.REFERENCE, "what gives the right outputs, if not the model: a function, a .tflite file, or 'stored'"
    )

    # The criteria.
    atol: PerOutput[float] = option(
        kinds.per_output(kinds.NON_NEGATIVE), "the absolute tolerance", tags=Tag.CRITERION | Tag.ANY_GRAPH
    )
    rtol: PerOutput[float] = option(
        kinds.per_output(kinds.NON_NEGATIVE), "the relative tolerance", tags=Tag.CRITERION | Tag.ANY_GRAPH
    )
    min_cosine: PerOutput[float] = option(
        kinds.per_output(kinds.between(-1, 1)),
        "the lowest cosine similarity of any sample",
        tags=Tag.CRITERION | Tag.ANY_GRAPH,
    )
    min_snr: PerOutput[float] = option(
        kinds.per_output(kinds.NUMBER),
        "the lowest signal-to-noise ratio of any sample, in dB",
        tags=Tag.CRITERION | Tag.ANY_GRAPH,
    )
    top_k: PerOutput[int] = option(
        kinds.per_output(kinds.integer(1)), "this many highest classes must be the same set", tags=Tag.CRITERION
    )
    class_axis: PerOutput[int] = option(
        kinds.per_output(kinds.integer(-8)),
        "the axis of the classes, in the model's layout, if not the last",
        tags=Tag.CRITERION,
    )
    min_agreement: PerOutput[float] = option(
        kinds.per_output(kinds.between(0, 1)),
        "the share of all rows whose top classes must agree",
        tags=Tag.CRITERION,
    )
    mask: Any = option(
        kinds.per_output(kinds.any_value("INPUT")),
        "ignore the positions at which this is zero: an input's name, an array, or a function of the inputs",
        tags=Tag.CRITERION,
    )
    compare: PerOutput[Callable[[Any, Any], Any] | str] = option(
        kinds.per_output(kinds.FUNCTION),
        "a function of the expected and the actual array that returns True or asserts",
        tags=Tag.CRITERION,
    )
    labels: Iterable[Any] | FilePath | None = option(
        kinds.LABELS, "the class of each sample: a list, a CSV file, or 'subfolders'", needs="inputs"
    )
    max_accuracy_drop: float | None = option(
        kinds.between(0, 1),
        "how far the file's top-1 accuracy may be below the reference's, as a share; 0 unless given",
        needs="labels",
    )
    metric: Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Any] | str | None = option(
        kinds.FUNCTION, "a function of a sample's inputs, expected outputs and actual outputs that returns a number"
    )
    min_metric: float | None = option(kinds.NUMBER, "the lowest mean of the metric over all samples", needs="metric")

    depth: Literal["nodes", "outputs"] = option(
        kinds.one_of("nodes", "outputs"),
        "check every node by itself as well, or only the outputs",
        default="nodes",
        tags=Tag.ANY_GRAPH,
    )

    # The explanation.
    find_culprit: bool = option(kinds.TRUTH, "on a mismatch, look for the first wrong node", default=True)
    layers: bool = option(kinds.FLAG, "measure the error of every layer, even on a pass", default=False)
    reproducer_dir: FilePath | None = option(kinds.PATH, "where to save the minimal model behind a mismatch")

    # The budgets.
    min_coverage: float | None = option(
        kinds.between(0, 1), "budget: the share of the nodes that must be shown right", tags=Tag.ANY_GRAPH
    )
    max_transposes: int | None = option(kinds.integer(0), "budget: TRANSPOSE operators", tags=Tag.ANY_GRAPH)
    max_size: int | str | None = option(
        kinds.SIZE, "budget: the size of the file, in bytes or as in 4.5MB", tags=Tag.ANY_GRAPH
    )
    max_rank: int | None = option(kinds.integer(0), "budget: the rank of any tensor", tags=Tag.ANY_GRAPH)
    forbid_ops: Sequence[str] = option(
        kinds.OPERATOR_NAMES, "budget: TFLite operators that must not appear", default=(), tags=Tag.ANY_GRAPH
    )
    builtin_only: bool = option(kinds.FLAG, "budget: no Flex or custom operators", default=False, tags=Tag.ANY_GRAPH)
    max_arena: int | str | None = option(kinds.SIZE, "budget: the memory that TFLite Micro needs to run the file")
    npu: str | None = option(kinds.NAME, "budget: Vela puts every operator on this NPU, such as ethos-u55-128")
    oldest_runtime: str | None = option(
        kinds.RELEASE, "budget: this release of TensorFlow Lite has every operator, such as 2.14", tags=Tag.ANY_GRAPH
    )
    latency_against: FilePath | None = option(kinds.PATH, "an earlier .tflite file to time beside the candidate")
    max_latency_ratio: float = option(
        kinds.POSITIVE,
        "budget: how many times as long as the earlier file a run may take",
        default=1.25,
        needs="latency_against",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference == kinds.STORED and self.inputs is None:
            raise UsageError("reference='stored' needs inputs: the files beside which the outputs are stored.")
        if self.preprocess is not None and self.inputs is None and "calibration" not in (self.convert_options or {}):
            raise UsageError("preprocess needs inputs: the folder or the glob of the files to read.")

    @property
    def label_files(self) -> list[Path]:
        """A table of labels may lie among the samples."""
        return [Path(self.labels).absolute()] if isinstance(self.labels, str | os.PathLike) else []

    @functools.cached_property
    def layout(self) -> IoLayout:
        return IoLayout.parse(self.io_layout)

    @property
    def shape_sets(self) -> Sequence[Shapes]:
        return [self.shapes] if isinstance(self.shapes, Mapping) else self.shapes or ()


@dataclass(frozen=True, kw_only=True)
class GateOptions(Options):
    """The keywords of the marker, the fixture and the ``check`` command."""

    fuzz_shapes: int | None = option(
        kinds.integer(0),
        "convert once, then run at up to this many drawn sets of sizes that the model accepts",
        excludes=("inputs", "input_shapes", "shapes"),
        because="it draws the inputs and their sizes",
    )
    baseline: str | Literal[False] | None = option(
        kinds.BASELINE, "the name of the baseline, if not the model's path", tags=Tag.ONE_CHECK_ONLY
    )


CRITERIA = tagged(Options, Tag.CRITERION)
