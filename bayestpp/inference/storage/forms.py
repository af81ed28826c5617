"""For each kind of value, the simpler parts that it is stored as, and the way back."""

import datetime as dt
import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from bayestpp.inference.storage.classes import LAWS, RECORDS
from bayestpp.inference.variational.encoders import ENCODERS, Encoder


class Form(NamedTuple):
    """``join(*split(value))`` equals ``value``, for an instance of ``kind``."""

    kind: Any
    split: Callable[[Any], Any]
    join: Callable[..., Any]


def _as_text(kind: type, parse: Callable[[str], Any] | None = None) -> Form:
    return Form(kind, lambda value: [str(value)], parse or kind)


def _by_attributes(kind: type, *names: str) -> Form:
    return Form(kind, lambda value: [getattr(value, name) for name in names], kind)


def _collection(kind: type) -> Form:
    return Form(kind, list, lambda *items: kind(items))


def _by_keywords(kind: type, keywords: Callable[[Any], dict[str, Any]]) -> Form:
    return Form(kind, lambda value: [keywords(value)], lambda given: kind(**given))


def _fields(record: Any) -> dict[str, Any]:
    if is_dataclass(record):
        return {item.name: getattr(record, item.name) for item in fields(record) if item.init}
    return record._asdict()


def _arguments(kind: Any, law: Any) -> dict[str, Any]:
    """What ``kind`` was built with, since torch keeps each argument under its own name."""
    names = set(inspect.signature(kind.__init__).parameters) - {
        "self",
        "validate_args",
        "cache_size",
    }
    if {"probs", "logits"} <= names:
        names.remove("logits" if vars(law).get("probs") is law._param else "probs")
    return {
        name: getattr(law, "base_dist" if name == "base_distribution" else name)
        for name in sorted(names)
    }


def _zone(zone: dt.tzinfo | None) -> str | None:
    """A time zone's name, or its offset."""
    return pa.scalar(dt.datetime(2000, 1, 1, tzinfo=zone)).type.tz


def _split_moment(moment: dt.datetime) -> list:
    return [pd.Timestamp(moment).asm8, _zone(moment.tzinfo)]


def _join_moment(utc: np.datetime64, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(utc, tz="UTC").tz_convert(zone)


def _values(column: pd.Index | pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _objects(shape: tuple[int, ...], items: list) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _join_frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    series = {i: pd.Series(values, index, values.dtype) for i, values in enumerate(columns)}
    return pd.DataFrame(series, index).set_axis(names, axis=1)


def _split_encoder(encoder: Encoder) -> list:
    name = next(name for name, kind in ENCODERS.items() if type(encoder) is kind)
    transformer = encoder.transformer
    settings = transformer.by_type.num_embeddings, encoder._family, transformer._embeddings
    return [name, encoder.sketch, settings, encoder.population, encoder.state_dict()]


def _join_encoder(name: str, sketch: Any, settings: tuple, population: Any, state: dict) -> Encoder:
    with torch.random.fork_rng(devices=[]):  # The first weights are random.
        encoder = ENCODERS[name](sketch, *settings)
    encoder.load_state_dict(state)
    encoder.population = population
    return encoder


FORMS: dict[str, Form] = {
    **{name: _by_keywords(kind, _fields) for name, kind in RECORDS.items()},
    **{name: _by_keywords(kind, partial(_arguments, kind)) for name, kind in LAWS.items()},
    **{kind.__name__: _collection(kind) for kind in (list, tuple, set, frozenset)},
    **{kind.__name__: _as_text(kind) for kind in (complex, Decimal, Fraction, UUID)},
    "str": Form(str, lambda text: [str.__str__(text)], str),
    "int": Form(int, lambda number: [int(number)], int),
    "bytes": Form(bytes, lambda data: [data.hex()], bytes.fromhex),
    "range": _by_attributes(range, "start", "stop", "step"),
    "dict": Form(
        Mapping,
        lambda mapping: [part for item in mapping.items() for part in item],
        lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    ),
    "date": _as_text(dt.date, dt.date.fromisoformat),
    "time": _as_text(dt.time, dt.time.fromisoformat),
    "datetime": Form(dt.datetime, _split_moment, lambda *x: _join_moment(*x).to_pydatetime()),
    "timedelta": _by_attributes(dt.timedelta, "days", "seconds", "microseconds"),
    "scalar": Form(
        np.generic,
        lambda value: [value.dtype.str, value.tobytes()],
        lambda dtype, data: np.frombuffer(data, dtype)[0],
    ),
    "text": Form(np.str_, lambda text: [str(text)], np.str_),
    "objects": Form(np.ndarray, lambda array: [array.shape, array.ravel().tolist()], _objects),
    "tensor": Form(torch.Tensor, lambda tensor: [tensor.numpy(force=True)], torch.tensor),
    "encoder": Form(Encoder, _split_encoder, _join_encoder),
    "pandas.NA": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "pandas.NaT": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "pandas.Timestamp": Form(pd.Timestamp, _split_moment, _join_moment),
    "pandas.Timedelta": _by_attributes(pd.Timedelta, "asm8"),
    "pandas.Interval": _by_attributes(pd.Interval, "left", "right", "closed"),
    "pandas.Period": Form(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Categorical": Form(
        pd.Categorical,
        lambda array: [array.codes, array.categories, array.ordered],
        pd.Categorical.from_codes,
    ),
    "pandas.DatetimeArray": Form(
        pd.arrays.DatetimeArray,
        lambda array: [array.tz_convert(None).to_numpy(), _zone(array.tz)],
        lambda utc, zone: pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(zone).array,
    ),
    "pandas.ExtensionArray": Form(
        pd.api.extensions.ExtensionArray, lambda array: [array.tolist(), str(array.dtype)], pd.array
    ),
    "pandas.Index": Form(
        pd.Index,
        lambda index: [_values(index), index.name],
        lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    ),
    "pandas.RangeIndex": Form(
        pd.RangeIndex,
        lambda index: [range(index.start, index.stop, index.step), index.name],
        pd.RangeIndex.from_range,
    ),
    "pandas.MultiIndex": Form(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), None, list(index.names)],
        pd.MultiIndex,
    ),
    "pandas.Series": Form(
        pd.Series,
        lambda series: [_values(series), series.index, series.name],
        lambda values, index, name: pd.Series(values, index, values.dtype, name),
    ),
    "pandas.DataFrame": Form(
        pd.DataFrame,
        lambda frame: [frame.index, frame.columns, *(_values(x) for _, x in frame.items())],
        _join_frame,
    ),
}
_NAMES = {form.kind: name for name, form in FORMS.items()}


def form_of(value: Any) -> str | None:
    """The name of the form of the value's class, or else of its nearest base that has one."""
    for kind in (*type(value).__mro__, *[Mapping] * isinstance(value, Mapping)):
        if kind in _NAMES:
            return _NAMES[kind]
        if kind.__module__.startswith("bayestpp.") and not isinstance(value, Encoder):
            raise TypeError(f"{kind.__name__} cannot be saved until storage/classes.py lists it.")
    return None
