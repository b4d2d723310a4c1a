"""Splitting of a sequence into batches."""


def get_batch_slices(count: int, batch_size: int) -> list[slice]:
    """Split `count` items into consecutive slices of `batch_size`. The last may be shorter."""
    return [slice(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]
