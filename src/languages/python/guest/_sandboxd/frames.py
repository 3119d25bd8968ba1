"""Plainer forms for the tables, arrays and times of data libraries, with every digit kept."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

MAX_ROWS = 1000

# The number of rows of each table that was cut, since this was last cleared.
cut_tables: list[int] = []

# The decimal places of a second that each unit stands for.
PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}


class Digits:
    """A number that no float holds."""

    def __init__(self, text: str) -> None:
        self.text = text


def seconds(count: int, unit: str) -> float | Digits:
    """The one form of every duration."""
    places = PLACES[unit]
    whole, part = divmod(abs(count), 10**places)
    text = f"{'-' if count < 0 else ''}{whole}.{str(part).zfill(places).rstrip('0') or '0'}"
    return float(text) if len(text.replace(".", "").strip("-0")) <= sys.float_info.dig else Digits(text)


def table(columns: Iterable[Any], rows: Iterable[Any], total: int) -> dict[str, Any]:
    if total > MAX_ROWS:
        cut_tables.append(total)
    return {"columns": list(columns), "data": list(rows), "total_rows": total}


def notice_of_cuts() -> str:
    count, most = len(cut_tables), max(cut_tables)
    which = f"a table of {most} rows" if count == 1 else f"{count} tables of up to {most} rows"
    return (
        f"the result has only the first {MAX_ROWS} rows of {which}. For the rest, return a later slice, "
        "or plain lists or dicts, or write the table to a file in /workspace"
    )


def timedelta(value: Any) -> Any:
    return seconds((value.days * 86400 + value.seconds) * 10**6 + value.microseconds, "us")


def numpy_duration(value: Any) -> Any:
    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    if value != value:  # noqa: PLR0124
        return None
    # Months and years have no fixed length.
    if unit in ("Y", "M", "generic"):
        return str(value)
    if unit not in PLACES:
        return seconds(int(value.astype("m8[s]").astype("i8")), "s")
    return seconds(int(value.astype("i8")) * step, unit)


def numpy_time(value: Any) -> Any:
    """As `isoformat` would give it. `item` gives a bare integer for what a `datetime` cannot hold."""
    item = value.item()
    if not isinstance(item, int):
        return item
    text = str(value)
    whole, _, fraction = text.partition(".")
    if not fraction.strip("0"):
        return whole
    return text if fraction[6:].strip("0") else f"{whole}.{fraction[:6]}"


def numpy_long_float(value: Any) -> Any:
    return float(value) if float(value) == value or not sys.modules["numpy"].isfinite(value) else Digits(str(value))


def numpy_array(array: Any) -> Any:
    if array.dtype.kind not in "Mm" and array.dtype.char not in "gG" and not array.dtype.names:
        return array.tolist()
    # These lose their meaning in `tolist`, so each item is converted by itself. A matrix's rows would be matrices.
    return list(array if hasattr(array, "mask") else array.__array__()) if array.ndim else array[()]


def pandas_frame(frame: Any) -> Any:
    """With the index, unless it only numbers the rows."""
    head = frame.head(MAX_ROWS)
    if head.index.names != [None] or list(head.index) != list(range(len(head))):
        head = head.reset_index(allow_duplicates=True)
    return table(head.columns, head.itertuples(index=False, name=None), len(frame))


def pandas_series(series: Any) -> Any:
    return series.to_dict() if len(series) <= MAX_ROWS and series.index.is_unique else series.to_frame()


def polars_series(series: Any) -> Any:
    """`to_list` would drop nanoseconds."""
    if getattr(series.dtype, "time_unit", None) != "ns":
        return series.to_list()
    counts = series.to_physical().to_list()
    if str(series.dtype).startswith("Duration"):
        return [None if count is None else seconds(count, "ns") for count in counts]
    return [time and with_nanoseconds(time, count % 1000) for time, count in zip(series.to_list(), counts)]


def with_nanoseconds(time: Any, nanoseconds: int) -> Any:
    if not nanoseconds:
        return time
    text, end = time.isoformat(timespec="microseconds"), len("2000-01-01T00:00:00.000000")
    return f"{text[:end]}{nanoseconds:03}{text[end:]}"


def polars_frame(frame: Any, total: int | None = None) -> Any:
    rows = zip(*map(polars_series, frame.head(MAX_ROWS).get_columns()))
    return table(frame.columns, rows, frame.height if total is None else total)


def polars_query(query: Any) -> Any:
    """Only the rows that are shown are collected, since the rest may not fit in memory."""
    total = query.select(sys.modules["polars"].len()).collect().item()
    return polars_frame(query.head(MAX_ROWS).collect(), total)


def duckdb_relation(relation: Any) -> Any:
    return table(relation.columns, relation.limit(MAX_ROWS).fetchall(), len(relation))


def arrow_table(frame: Any) -> Any:
    columns = (column.to_pylist() for column in frame.slice(0, MAX_ROWS).columns)
    return table(frame.schema.names, zip(*columns), frame.num_rows)


# By the library and name of a base class. The first that applies is used.
CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "pandas.NAType": lambda _: None,
    "pandas.NaTType": lambda _: None,
    "pandas.DataFrame": pandas_frame,
    "pandas.Series": pandas_series,
    "pandas.Timedelta": lambda value: value.to_timedelta64(),
    "datetime.timedelta": timedelta,
    "duckdb.DuckDBPyRelation": duckdb_relation,
    "_duckdb.DuckDBPyRelation": duckdb_relation,
    "numpy.timedelta64": numpy_duration,
    "numpy.datetime64": numpy_time,
    "numpy.longdouble": numpy_long_float,
    "numpy.clongdouble": str,
    "numpy.void": lambda value: list(value) if value.dtype.names else value.tobytes(),
    "numpy.ndarray": numpy_array,
    "polars.DataFrame": polars_frame,
    "polars.LazyFrame": polars_query,
    "polars.Series": polars_series,
    "pyarrow.Table": arrow_table,
    "pyarrow.RecordBatch": arrow_table,
    "pyarrow.ChunkedArray": lambda array: array.to_pylist(),
    "pyarrow.Scalar": lambda scalar: scalar.as_py(),
    "xarray.DataArray": lambda array: array.to_dict(),
    "xarray.Dataset": lambda arrays: arrays.to_dict(),
}
