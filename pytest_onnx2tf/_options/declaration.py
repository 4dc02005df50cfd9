"""What is declared about an option, and a base class that holds values to their declarations."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pytest_onnx2tf._errors import UsageError, suggest
from pytest_onnx2tf._options.kinds import ValueKind

OptionsClass = TypeVar("OptionsClass", bound="DeclaredOptions")


class Tag(enum.Flag):
    NONE = 0
    CRITERION = enum.auto()
    """It sets what each output is held to, and may be a mapping by output name."""
    FUZZED = enum.auto()
    """It makes sense for any graph, so a campaign takes it."""
    REPLAYED = enum.auto()
    """A finding stores it for its test. A finding is data, so this is never for an option that can name a program."""
    ONE_CHECK_EACH = enum.auto()
    """A marker, a flag or an ini key may give a list, and each of its values then gets a check."""
    ONE_CHECK_ONLY = enum.auto()
    """It makes no sense for all the checks of a run, so it has no pytest option and no ini key."""
    ANY_GRAPH = FUZZED | REPLAYED


@dataclass(frozen=True)
class Option:
    """All that the marker, the flags, the ini keys, the fuzzer and the manual know of one keyword."""

    kind: ValueKind
    help: str
    default: Any = None
    tags: Tag = Tag.NONE
    text_name: str = ""
    """Its name in flags and ini keys, where that is not the keyword."""
    needs: str = ""
    """An option without which this one would do nothing."""
    excludes: tuple[str, ...] = ()
    """Options that contradict this one. Between a marker, the flags and the ini file, the stronger source wins."""
    because: str = ""
    """Why they do."""

    @property
    def default_text(self) -> str:
        """The default as a flag would give it, or nothing where the option is simply off."""
        if self.default is None or self.default is False or self.default == ():
            return ""
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default).lower()


def option(kind: ValueKind, help: str, **details: Any) -> Any:
    """Declare a field of a ``DeclaredOptions`` class. ``details`` are the other fields of ``Option``."""
    declared = Option(kind, help, **details)
    return dataclasses.field(default=declared.default, metadata={"option": declared})


def declarations(options: type[DeclaredOptions]) -> Mapping[str, Option]:
    """The options of a class, by keyword."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(options)}


def tagged(options: type[DeclaredOptions], tag: Tag) -> tuple[str, ...]:
    """The keywords that have ``tag``."""
    return tuple(name for name, declared in declarations(options).items() if tag in declared.tags)


def from_keywords(options: type[OptionsClass], keywords: Mapping[str, Any]) -> OptionsClass:
    """Build the options, answering a misspelt keyword with the nearest real one."""
    _check_spelling(options, keywords)
    return options(**keywords)


def _check_spelling(options: type[DeclaredOptions], keywords: Iterable[str]) -> None:
    known = declarations(options)
    for name in keywords:
        if name not in known:
            raise UsageError(f"There is no option {name!r}. {suggest(name, known)}")


def validated(options: type[DeclaredOptions], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that ask for something, each in its plain form. They may be only some of a check's."""
    _check_spelling(options, keywords)
    declared = declarations(options)
    plain = {name: declared[name].kind.validate(name, value) for name, value in keywords.items() if value is not None}
    given = {name: value for name, value in plain.items() if value is not None}
    for name, value in given.items():
        rivals = [rival for rival in declared[name].excludes if rival in given]
        if rivals and value:
            raise UsageError(f"{name} cannot be combined with {rivals[0]}: {declared[name].because}.")
    return given


@dataclass(frozen=True, kw_only=True)
class DeclaredOptions:
    """Its fields are validated as it is made, and None means a field's default."""

    def __post_init__(self) -> None:
        declared = declarations(type(self))
        changed = {name: value for name, value in vars(self).items() if value is not declared[name].default}
        given = validated(type(self), changed)
        for name in changed:
            object.__setattr__(self, name, given.get(name, declared[name].default))
        for name in given:
            needed = declared[name].needs
            if needed and needed not in given:
                raise UsageError(f"{name} needs {needed}: {declared[needed].help}.")
