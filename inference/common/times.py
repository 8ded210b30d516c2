"""Labels as times: whether they rise, in which order they stand, and whether new ones come next after the old."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from answerkey.inference.common.arrays import Array

_MOMENTS = ("date", "datetime", "datetime64")  # as pandas names kinds of labels
_DATES = (*_MOMENTS, "period", "timedelta", "timedelta64")
_TIMES = (*_DATES, "integer", "floating", "mixed-integer-float")
_DATE = re.compile(r"(?<![\d.])(1[89]|2[01])\d\d(?!\d)(([-/: T]|[- ]?[QMW])\d+)*")  # 2024, 2024Q1, 2024-03-01 09:30
_SKIPPED = 1.5  # usual gaps, from which one is nearer to two steps than to one
_DAY = pd.Timedelta(days=1)


def _numbers_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _dates_in(labels: pd.Index, find: Callable[[str], re.Match[str] | None]) -> pd.Index:
    """The numbers of the date in each label's text. Empty unless all have one."""
    found = [find(str(x)) for x in labels]
    return pd.Index([_numbers_in(x[0]) for x in found if x] if all(found) else [], tupleize_cols=False)


def _parsed(texts: Sequence[str], *, dayfirst: bool = False) -> pd.DatetimeIndex:
    """NaT where pandas reads no date."""
    return pd.to_datetime(list(texts), errors="coerce", dayfirst=dayfirst, utc=True, format="mixed")


def sortable(labels: pd.Index) -> pd.Index:
    """The labels as what sorts in order of time. Empty unless they are numbers, dates, or text with the year first."""
    return labels if labels.inferred_type in _TIMES else _dates_in(labels, _DATE.fullmatch)


def runs_back(column: pd.Series, *, is_clock: bool) -> bool:
    """Whether it holds times, and they do not rise. Text may have the day or the month first."""
    times = pd.Index(column.dropna().tolist(), tupleize_cols=False)
    if times.inferred_type in (_TIMES if is_clock else _DATES):
        return not times.is_monotonic_increasing
    steps = np.diff(times) if times.dtype.kind in "if" else []
    if len(steps) > 2 and np.median(steps) == max(steps) < 0:  # a count that runs down, whatever its name
        return True
    dates = _dates_in(times, _DATE.search)
    text = list(times) if len(dates) and len(dates[0]) == 1 and times.inferred_type == "string" else []
    readings = (_parsed(text, dayfirst=x).dropna() for x in (False, True))
    return not (dates.is_monotonic_increasing and any(x.is_monotonic_increasing for x in readings))


def ranks_after(old: list[Any], new: list[Any], *, come_last: bool) -> Array | None:
    """The rank in time of each new label. None unless they come next after the old ones, with none passed over.

    Where the labels show no order of their own, they count as they were given, and the new ones must `come_last`.
    """
    before, after = _on_one_scale(old, new)
    rising = before.is_monotonic_increasing
    if after is None or not new or not (rising or before.is_monotonic_decreasing):
        follows = come_last and (after is not None or _text_follows([*old, *new], len(old)))
        return np.arange(len(new)) if follows else None
    order = after.argsort()[:: 1 if rising else -1]
    every = before.append(after[order])
    in_order = every.is_monotonic_increasing if rising else every.is_monotonic_decreasing
    follows = in_order and (_is_regular(every) if _is_regular(before) else _has_no_wider_gap(every, len(old)))
    return np.asarray(order.argsort()) if follows else None


def _on_one_scale(old: list[Any], new: list[Any]) -> tuple[pd.Index, pd.Index | None]:
    """Both as dates, or both as numbers. The new are None if the gaps between labels cannot be measured."""
    before = pd.Index(old)
    if before.inferred_type == "string":
        # A leading number could be the day or the month, and pandas reads no quarters.
        dates = _parsed(["" if re.match(r"\d\d?\W|.*Q", str(x), re.I) else str(x) for x in (*old, *new)])
        if dates.is_unique and not dates.hasnans:
            return dates[: len(old)], dates[len(old) :]
    if isinstance(before, pd.TimedeltaIndex):
        return before.total_seconds(), pd.to_timedelta(new, errors="coerce").total_seconds()
    if before.inferred_type in _MOMENTS:
        return pd.DatetimeIndex(old), pd.to_datetime(pd.Index(new), errors="coerce")
    if isinstance(before, pd.PeriodIndex) and isinstance(after := pd.Index(new), pd.PeriodIndex):
        return before.to_timestamp(), after.to_timestamp()
    if pd.api.types.is_numeric_dtype(before):
        return before, pd.Index(pd.to_numeric(pd.Index(new), errors="coerce"))
    return before, None


def _text_follows(labels: list[Any], count: int) -> bool:
    """After the first `count`, the numbers in them take a step that they took before, or carry, as week 52 does."""
    texts = list(map(str, labels))
    numbers = list(map(_numbers_in, texts))
    if count < 2 or not all(numbers):
        return count < 2 or texts == sorted(texts) or texts[:count] != sorted(texts[:count])
    places = pd.DataFrame(numbers).dropna(axis=1).to_numpy()
    steps = np.diff(places, axis=0)
    wraps = (places[:-1] == np.maximum.accumulate(places)[:-1]) & (places[1:] <= 1)
    carries = (steps.max(axis=1) == 1) & (steps.min(axis=1) < 0) & (wraps | (steps >= 0)).all(axis=1)
    seen = set(map(tuple, steps[: count - 1]))
    return all(carries[i] or tuple(steps[i]) in seen for i in range(count - 1, len(steps)))


def _has_no_wider_gap(labels: pd.Index, count: int) -> bool:
    """Than any between the first `count`, each of which the model took as one step.

    Working days and hours have their weekends and nights. Elsewhere, one missing label does not excuse another.
    """
    old, new = np.split(np.abs(np.diff(labels.to_numpy())), [count - 1])
    usual = np.sort(old)[(len(old) - 1) // 2] if count > 1 else new.max()
    is_daily = isinstance(labels, pd.DatetimeIndex) and usual < _DAY * _SKIPPED
    has_breaks = is_daily and (usual < _DAY or not {5, 6} <= set(pd.DatetimeIndex(labels).day_of_week))
    return bool(new.max() <= old.max(initial=usual) if has_breaks else new.max() < _SKIPPED * usual)


def _is_regular(labels: pd.Index) -> bool:
    if isinstance(labels, pd.DatetimeIndex):
        return len(labels) > 2 and pd.DatetimeIndex(list(labels), freq="infer").freq is not None
    steps = np.diff(np.asarray(labels, float))
    return len(steps) > 1 and bool(np.allclose(steps, steps[0]))
