"""Filters and limits of the state API's lists."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from collector.history.errors import BadParameter
from collector.history.values import Json

Item = TypeVar("Item")


class Filter(NamedTuple):
    column: str
    predicate: str
    value: str


@dataclass(frozen=True)
class Table(Generic[Item]):
    """One kind of list. A row is built only for an item that is shown."""

    filters: Collection[str]
    cell: Callable[[Item, str], Any]
    row: Callable[[Item, bool], Json]
    numbers: Collection[str] = ()

    def select(self, items: Sequence[Item], filters: Sequence[Filter]) -> Sequence[Item]:
        for column, predicate, value in filters:
            column = column.lower()
            wanted, equal = self._wanted(column, predicate, value), predicate == "="
            items = [
                item for item in items if (str(self.cell(item, column)).lower() == wanted) is equal
            ]
        return items

    def _wanted(self, column: str, predicate: str, value: str) -> str:
        if column not in self.filters:
            raise BadParameter(f"cannot filter by {column!r}; use {', '.join(self.filters)}")
        if predicate not in ("=", "!="):
            raise BadParameter(f"a filter's predicate must be = or !=, not {predicate!r}")
        if column in self.numbers:
            return str(whole_number(column, value))
        return str(truth(column, value)).lower() if column.startswith("is_") else value.lower()


def row_table(brief: str, *, more_filters: str = "", numbers: Collection[str] = ()) -> Table[Json]:
    """A table whose items are rows already. `brief` names the columns shown without `detail`."""
    columns = brief.split()

    def row(item: Json, detail: bool) -> Json:
        return item if detail else {column: item.get(column) for column in columns}

    return Table([*columns, *more_filters.split()], dict.get, row, numbers)


def listing(result: Any, *, total: int, matched: int, warning: str = "") -> Json:
    return {
        "total": total,
        "num_after_truncation": total,
        "num_filtered": matched,
        "result": result,
        "partial_failure_warning": "",
        "warnings": [warning] if warning else None,
    }


def whole_number(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise BadParameter(f"{name} must be a whole number, not {text!r}") from None


def truth(name: str, text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise BadParameter(f"{name} must be true or false, not {text!r}")
    return text.lower() in ("true", "1")
