"""Find the samples in whatever a user gives: arrays, files, folders, globs, and lists or generators of those."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnx2tf_converter._errors import OptionError
from onnx2tf_converter._folders import expand_glob, files_under
from onnx2tf_converter._graph import Array
from onnx2tf_converter._samples import stored

_NUMBERED = re.compile(r"(input|output)_(\d+)")
_DESCRIPTIONS = (".csv", ".json", ".md", ".onnx", ".tflite", ".txt", "")
"""Files that lie beside samples, and that nobody means as one."""
_NAMES_SHOWN = 3


@dataclass(frozen=True)
class RawSample:
    """Values that have not been held to the model yet. They may be a stack of samples."""

    origin: str
    values: Mapping[str, Any] | Sequence[Any]
    """By name, or in the order of the model's inputs."""
    path: Path | None = None


@dataclass
class Sources:
    inputs: Sequence[str]
    outputs: Sequence[str] = ()
    wants_outputs: bool = False
    """Read the outputs that are stored beside the inputs too."""
    preprocess: Callable[[Path], Any] | None = None
    not_samples: Collection[Path] = ()
    """Absolute paths, such as that of a table of labels among the photos."""
    optional: Collection[str] = ()
    """Inputs that a sample may lack."""
    listed: int = 0
    """How many samples have been listed so far, read or not, taking each file for one."""
    passed_over: list[Path] = field(default_factory=list)

    preprocessed: bool = False
    misnamed: dict[str, str] = field(default_factory=dict)
    """Names inside files that the model does not have, each with the tensor that its file was taken for."""

    @property
    def _takes_one_array(self) -> bool:
        return len([name for name in self.inputs if name not in self.optional]) == 1

    def samples(self, given: Any, origin: str, path: Path | None = None, *, is_top: bool = True) -> Iterator[RawSample]:
        if isinstance(given, str) and not given.strip():
            raise OptionError(f"{origin} is empty. Give a path")
        if isinstance(given, str | os.PathLike) and path is None:
            yield from self._from_path(Path(given))
        elif isinstance(given, Mapping):
            yield RawSample(origin, given, path)
        elif is_array(given):
            yield RawSample(origin, [given], path)
        elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
            yield from self._from_items(iter(given), origin, path, is_top)
        else:
            raise OptionError(
                f"{origin} must be arrays by name, a path, a list of those or a function, not {given!r:.60}"
            )

    def warnings(self) -> Iterator[str]:
        """What was found among the samples, and not used."""
        for inner_name, name in self.misnamed.items():
            yield f"A file names its tensor {inner_name!r}, which the model does not have. It was taken for {name!r}."
        if not self.passed_over:
            return
        names = ", ".join(path.name for path in self.passed_over[:_NAMES_SHOWN])
        more = len(self.passed_over) - _NAMES_SHOWN
        shown = f"{names} and {more} more" if more > 0 else names
        yield f"Among the inputs, these files are no .npy, .npz or .pb, so they were not read: {shown}."

    def _from_items(self, items: Iterator[Any], origin: str, path: Path | None, is_top: bool) -> Iterator[RawSample]:
        """For a model with several inputs, a list of bare arrays is one sample, unless it is the steps of a stream."""
        for number, item in enumerate(items):
            if number == 0 and len(self.inputs) > 1 and is_array(item) and not (self._takes_one_array and is_top):
                yield RawSample(origin, [item, *items], path)
            else:
                yield from self.samples(item, f"{origin}[{number}]", path, is_top=False)

    def _from_path(self, path: Path) -> Iterator[RawSample]:
        files = [file for file in _files(path) if file.absolute() not in self.not_samples]
        if self.preprocess is not None:
            groups = [[file] for file in files]
        elif files == [path]:
            groups = [[path, *self._outputs_beside(path)]]
        else:
            groups = self._grouped(files)
        if not groups and not self.inputs:
            yield RawSample(str(path), [], path)
        elif not groups:
            what = "file" if self.preprocess else ".npy, .npz or .pb file. To read other files, give preprocess"
            raise OptionError(f"{path} holds no inputs: no {what}")
        self.listed += len(groups)
        for group in groups:
            yield from self._preprocessed(group[0]) if self.preprocess else [self._read(group)]

    def _outputs_beside(self, file: Path) -> list[Path]:
        if not self.wants_outputs or file.suffix.lower() == ".npz" or file.stem not in (*self.inputs, "input_0"):
            return []
        siblings = [other for other in sorted(file.parent.iterdir()) if other.suffix.lower() in (".npy", ".pb")]
        return [other for other in siblings if self._is_output(other, siblings)]

    def _preprocessed(self, file: Path) -> list[RawSample]:
        assert self.preprocess is not None
        self.preprocessed = True
        try:
            result = self.preprocess(file)
            # A generator raises only as it is read.
            result = list(result) if isinstance(result, Iterator) else result
        except Exception as error:  # The boundary to the user's function.
            raise OptionError(f"preprocess cannot read {file}: {type(error).__name__}: {error}") from error
        if result is None or (isinstance(result, list) and not result):
            raise OptionError(f"preprocess returned no sample for {file}")
        return list(self.samples(result, str(file), file, is_top=False))

    def _grouped(self, files: Sequence[Path]) -> list[list[Path]]:
        """The files of each sample."""
        by_folder = defaultdict(list)
        for file in files:
            if file.suffix.lower() in stored.SUFFIXES or not file.exists():
                by_folder[file.parent].append(file)
            elif file.suffix.lower() not in _DESCRIPTIONS:
                self.passed_over.append(file)
        return [group for siblings in by_folder.values() for group in self._groups_in_folder(siblings)]

    def _groups_in_folder(self, files: Sequence[Path]) -> Iterator[list[Path]]:
        archives = [file for file in files if file.suffix.lower() == ".npz"]
        outputs = [file for file in files if file.suffix.lower() != ".npz" and self._is_output(file, files)]
        others = set(archives) | set(outputs)
        inputs = [file for file in files if file not in others]
        yield from ([archive] for archive in archives)
        are_frames = self._takes_one_array and not any(file.stem in (*self.inputs, "input_0") for file in inputs)
        if len(inputs) > 1 and (len(self.inputs) == 1 or are_frames):
            yield from ([file] for file in inputs)
        elif inputs:
            yield [*inputs, *outputs] if self.wants_outputs else inputs

    def _is_output(self, file: Path, siblings: Sequence[Path]) -> bool:
        if file.stem in self.inputs:
            return False
        if re.fullmatch(r"output_\d+", file.stem):
            return file.suffix.lower() == ".pb" or any(other.stem == "input_0" for other in siblings)
        return file.stem in self.outputs and any(other.stem in self.inputs for other in siblings)

    def _read(self, files: Sequence[Path]) -> RawSample:
        file = files[0]
        named_after_input = len(self.inputs) > 1 and file.stem in self.inputs and file.suffix.lower() != ".npz"
        if len(files) > 1 or named_after_input:
            return RawSample(str(file.parent), self._by_name(files), file.parent)
        arrays = stored.read_file(file)
        unnamed = file.suffix.lower() == ".pb" or all(re.fullmatch(r"(arr_\d+)?", name) for name in arrays)
        return RawSample(str(file), list(arrays.values()) if unnamed else arrays, file)

    def _by_name(self, files: Sequence[Path]) -> dict[str, stored.LazyArray]:
        """One sample from a file for each tensor."""
        arrays: dict[str, stored.LazyArray] = {}
        owners: dict[str, Path] = {}
        for file in files:
            inner_name, array = single_array(file)
            name = self._name_of(file, inner_name) or file.stem
            if owners.setdefault(name, file) != file:
                raise OptionError(f"{owners[name]} and {file} both stand for {name!r}")
            if inner_name not in ("", name) and name in (*self.inputs, *self.outputs):
                self.misnamed[inner_name] = name
            arrays[name] = array
        return arrays

    def _name_of(self, file: Path, inner_name: str) -> str | None:
        """The tensor that a file holds: by the name inside it, else by its own name, else by its number."""
        numbered = _NUMBERED.fullmatch(file.stem)
        names = self.outputs if numbered and numbered[1] == "output" else self.inputs
        if inner_name in names:
            return inner_name
        if file.stem in (*self.inputs, *self.outputs) and not (numbered and self._counts_from_zero(file)):
            return file.stem
        return names[int(numbered[2])] if numbered and int(numbered[2]) < len(names) else None

    def _counts_from_zero(self, file: Path) -> bool:
        """Keras calls inputs input_1 and input_2, which ONNX's test data stores as input_0.pb and input_1.pb."""
        first = file.with_stem(f"{file.stem.partition('_')[0]}_0")
        return first.exists() and first.stem not in (*self.inputs, *self.outputs)


def is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def single_array(file: Path) -> tuple[str, stored.LazyArray]:
    """The name inside a file that must hold one array, and that array."""
    arrays = stored.read_file(file)
    if len(arrays) != 1:
        raise OptionError(f"{file} stands for one input, but holds {len(arrays)} arrays")
    return next(iter(arrays.items()))


def read_whole(file: Path) -> Array:
    """The one array of a file, as it is stored."""
    lazy = single_array(file)[1]
    return next(lazy.parts(1)).reshape(lazy.shape)


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        return files_under(path)
    if path.exists():
        return [path]
    if glob.has_magic(str(path)):
        found = expand_glob(path)
        files = (file for match in found for file in (files_under(match) if match.is_dir() else [match]))
        if distinct := list(dict.fromkeys(files)):
            return distinct
    raise OptionError(f"the inputs {path} do not exist")
