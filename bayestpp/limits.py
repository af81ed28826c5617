"""The sizes past which a call refuses at once. They lie above real use; see docs/limits.md."""

import psutil

MAX_LABELS = 5_000  # Types in `Events`. A fit takes fewer, but these can be counted and merged.
MAX_ROWS = 100_000_000
MAX_VALUES = 200_000_000  # In one array or table.
MAX_FILE_BYTES = 20_000_000_000
MAX_KNOTS = 20_000
MAX_PATHS = 100_000


def check_rows(rows: int) -> None:
    """Refuse a table of too many events."""
    if rows > MAX_ROWS:
        raise ValueError(
            f"There are {rows:,} events, and the limit is {MAX_ROWS:,}. Keep a sample of the "
            "sequences, or give each rank its share with distributed=True."
        )


def check_labels(types: int, sequences: int) -> None:
    """Refuse too many types, or too large an index of the events by type and sequence."""
    if types > MAX_LABELS:
        raise ValueError(
            f"There are {types:,} types, and the limit is {MAX_LABELS:,}. Check that the type "
            "column is the right one, and merge or drop the rare types."
        )
    if types * sequences > MAX_VALUES:
        raise ValueError(
            f"{types:,} types times {sequences:,} sequences is over the limit of {MAX_VALUES:,}. "
            "Check that both columns are the right ones, and keep fewer of either."
        )


def check_values(size: float, advice: str) -> None:
    """Refuse a result of too many values."""
    if size > MAX_VALUES:
        raise ValueError(
            f"The result would have {size:,.0f} values, and the limit is {MAX_VALUES:,}. {advice}"
        )


def check_file(name: object, size: int, advice: str) -> None:
    """Refuse a file of too many bytes."""
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{name} takes {size / 1e9:,.1f} GB, and the limit is {MAX_FILE_BYTES / 1e9:g} GB. "
            f"{advice}"
        )


def check_memory(needs: dict[str, float]) -> None:
    """Refuse a job whose least needs, in bytes by the advice that lowers them, cannot be met."""
    size, total = sum(needs.values()), psutil.virtual_memory().total
    if size > total:
        raise ValueError(
            f"This needs at least {size / 1e9:,.1f} GB of memory, and the machine has "
            f"{total / 1e9:,.1f} GB. {max(needs, key=needs.__getitem__)}"
        )
