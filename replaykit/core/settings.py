"""Typed, validated settings: the data that defines a run."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from textwrap import shorten
from typing import Annotated, Any, ClassVar, Self, dataclass_transform, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

from replaykit.core.code import Code
from replaykit.errors import UsageError, make_unknown_name_error

# Limits far above any real experiment, so that a typo is refused before it allocates anything.
MAX_SEEDS = 100_000
MAX_STEPS = 10**12
MAX_BATCH_SIZE = 1_000_000
MAX_WIDTH = 100_000
MAX_DEPTH = 2_000
MAX_PARAMETERS = 4 * 10**9


def _make_limit_validator(maximum: int) -> AfterValidator:
    def validate_maximum(value: int) -> int:
        if value > maximum:
            raise ValueError(f"{value:,} exceeds the limit of {maximum:,}")
        return value

    return AfterValidator(validate_maximum)


def _validate_widths(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) > MAX_DEPTH:
        raise ValueError(f"{len(widths):,} layers exceed the limit of {MAX_DEPTH:,}")
    weight_count = sum(inputs * outputs for inputs, outputs in pairwise(widths))
    if weight_count > MAX_PARAMETERS:
        raise ValueError(f"{weight_count:,} parameters exceed the limit of {MAX_PARAMETERS:,}")
    return widths


ACCEPT_SINGLE_INT = BeforeValidator(lambda value: (value,) if isinstance(value, int) else value)
"""Lets a tuple setting be given as one integer, as in `--set hidden=64`."""

type Count = Annotated[int, Field(ge=1)]
type Natural = Annotated[int, Field(ge=0)]
type Positive = Annotated[float, Field(gt=0)]
type NonNegative = Annotated[float, Field(ge=0)]
type Fraction = Annotated[float, Field(ge=0, le=1)]
type StepCount = Annotated[Count, _make_limit_validator(MAX_STEPS)]
type BatchSize = Annotated[Count, _make_limit_validator(MAX_BATCH_SIZE)]
type Width = Annotated[Count, _make_limit_validator(MAX_WIDTH)]
type Depth = Annotated[Count, _make_limit_validator(MAX_DEPTH)]
type Widths = Annotated[tuple[Width, ...], ACCEPT_SINGLE_INT, AfterValidator(_validate_widths)]


@dataclass_transform(kw_only_default=True)
class Settings:
    """Keyword settings, declared as annotated class attributes and validated on construction.

    Unlike a pydantic model, an instance accepts plain attributes later. Replay components
    store their arrays that way, so that a method is one class with fast attribute access.
    """

    fields: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            raise UsageError(
                f"{cls.__name__} defines __init__, which would hide its settings from run ids: "
                "declare them as annotated attributes, and set up state in start()"
            )
        hints = get_type_hints(cls, include_extras=True)
        # A base class's attribute that is not a field, such as `needs`, never becomes one.
        base: Any = next(base for base in cls.__bases__ if issubclass(base, Settings))
        cls.fields = {
            name: hint
            for name, hint in hints.items()
            if ClassVar not in (hint, get_origin(hint))
            and (name in base.fields or not hasattr(base, name))
        }

    def __init__(self, **values: Any) -> None:
        for name in self.fields:
            if name not in values and not hasattr(self, name):
                raise UsageError(f"{type(self).__name__} needs the setting {name!r}")
        for name, value in values.items():
            setattr(self, name, self.validate_field(name, value))

    @classmethod
    def validate_field(cls, name: str, value: Any) -> Any:
        """`value` converted to the type of the field `name`. Raises UsageError if invalid."""
        if name not in cls.fields:
            raise make_unknown_name_error(f"{cls.__name__} setting", name, cls.fields)
        try:
            return _get_adapter(cls, name).validate_python(value)  # type: ignore[arg-type]
        except ValidationError as error:
            reason = error.errors()[0]["msg"].removeprefix("Value error, ")
            assignment = f"{name}={shorten(repr(value), 200)}"
            raise UsageError(f"{assignment}: {reason[0].lower()}{reason[1:]}") from None

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields}

    def replace(self, **changes: Any) -> Self:
        """A copy with changes. A dotted name is a nested path, as in `replay.sampler.alpha`."""
        copy = object.__new__(type(self))
        vars(copy).update({name: v for name, v in vars(self).items() if name in self.fields})
        for path, value in changes.items():
            name, _, nested_path = path.partition(".")
            if nested_path and name in self.fields:
                value = _replace_nested(getattr(copy, name), nested_path, value)
            setattr(copy, name, self.validate_field(name, value))
        return copy

    def get_non_default_values(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        return {
            name: value
            for name, value in sorted(vars(self).items())
            if name in self.fields and value != getattr(type(self), name, ...)
        }

    def iter_nested(self) -> Iterator[Settings]:
        """These settings and all the settings nested in them."""
        yield self
        for value in self.values().values():
            for item in value if isinstance(value, tuple) else (value,):
                if isinstance(item, Settings):
                    yield from item.iter_nested()

    def list_code(self) -> list[Code]:
        """The classes and functions among the values of these settings and the nested ones."""
        return [
            item
            for settings in self.iter_nested()
            for value in settings.values().values()
            for item in (value if isinstance(value, tuple) else (value,))
            if isinstance(item, Code)
        ]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.values() == other.values()

    def __repr__(self) -> str:
        arguments = ", ".join(
            f"{name}={value!r}" for name, value in self.get_non_default_values().items()
        )
        return f"{type(self).__name__}({arguments})"


@cache
def _get_adapter(cls: type[Settings], name: str) -> TypeAdapter[Any]:
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    return TypeAdapter(cls.fields[name], config=config)


def _replace_nested(container: Any, path: str, value: Any) -> Any:
    if isinstance(container, Settings):
        return container.replace(**{path: value})
    if isinstance(container, Mapping):
        return {**container, path: value}
    index, _, nested_path = path.partition(".")
    if not (isinstance(container, tuple) and index.isdecimal() and int(index) < len(container)):
        raise UsageError(f"there is no {path!r} inside {container!r}")
    items = list(container)
    items[int(index)] = (
        _replace_nested(items[int(index)], nested_path, value) if nested_path else value
    )
    return tuple(items)


def serialize_settings(value: Any, *, defaults: bool = True) -> Any:
    """Settings as JSON data, with or without the values that equal their defaults."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Settings):
        values = value.values() if defaults else value.get_non_default_values()
        return {"kind": type(value).__name__, **serialize_settings(values, defaults=defaults)}
    if isinstance(value, Code):
        return value.text
    if isinstance(value, Mapping):
        return {key: serialize_settings(item, defaults=defaults) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [serialize_settings(item, defaults=defaults) for item in value]
    raise UsageError(f"a setting must be a number, text, or a list or dict of them, not {value!r}")
