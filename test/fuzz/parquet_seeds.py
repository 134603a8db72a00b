"""Parquet files in the encodings that we read and never write."""

import datetime
import decimal
import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq


def files() -> Iterator[bytes]:
    """Their pages have no checksums, so a mutation gets as far as the decoders."""
    numbers = [None if n % 7 == 0 else n * n % 50 for n in range(40)]
    texts = [None if n is None else f"text {n}" for n in numbers]
    plain = ["PLAIN", "RLE_DICTIONARY"]
    whole = [*plain, "DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"]
    cases: list[tuple[Any, list[str]]] = [
        (pa.array(numbers, pa.int64()), whole),
        (pa.array(numbers, pa.uint32()), whole),
        (pa.array(numbers, pa.float32()), [*plain, "BYTE_STREAM_SPLIT"]),
        (pa.array(numbers, pa.timestamp("ms", "UTC")), plain),
        (pa.array(numbers, pa.time32("ms")), plain),
        (pa.array([bool(n) for n in numbers]), ["PLAIN", "RLE"]),
        (pa.array(texts), [*plain, "DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]),
        (pa.array([decimal.Decimal("-1.25")] * 9), [*plain, "DELTA_BYTE_ARRAY"]),
        (pa.array([datetime.datetime(2024, 1, 1)] * 9), plain),
        (pa.array([[{"a": [n], "b": "x"}, None] if n else None for n in numbers]), plain),
        (pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())), plain),
    ]
    for column, encodings in cases:
        for encoding in encodings:
            for version in ("1.0", "2.0"):
                out = io.BytesIO()
                pq.write_table(
                    pa.table({"v": column}),
                    out,
                    compression="none",
                    use_dictionary=encoding == "RLE_DICTIONARY",
                    column_encoding=None if encoding in plain else encoding,
                    data_page_version=version,
                    row_group_size=32,
                    store_schema=False,
                    use_deprecated_int96_timestamps=column.type == pa.timestamp("us"),
                )
                yield out.getvalue()
