"""A table whose rows are stored in one column as JSON text or structs, as in an export of a topic or a log sink."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from truedraw_audit.core.locations import Locator
from truedraw_audit.readers.converters.ids import convert_to_text
from truedraw_audit.readers.file_formats.base import Decoder, FileSplit, Kinds, OpenedFile
from truedraw_audit.readers.file_formats.json_lines import JsonLinesDecoder, build_json_file
from truedraw_audit.readers.file_formats.lines import LineBatch
from truedraw_audit.readers.file_formats.transports.detect import sample_json_lines
from truedraw_audit.readers.file_formats.transports.envelope import find_envelope_key
from truedraw_audit.readers.row_classifier import RowClassifier

_SAMPLE_SIZE = 2**18
_SAMPLE_ROW_COUNT = 200
_MAX_COLUMN_COUNT = 100


@dataclass(frozen=True)
class _ColumnLoader:
    """Loads the cells of `column` as if they were the lines of a file."""

    decoder: Decoder
    column: str

    def __call__(self, splits: Sequence[FileSplit]) -> LineBatch:
        decoded = self.decoder.decode(splits, {self.column: "text"})
        texts = convert_to_text(decoded.columns[self.column].values).values.fill_null("null")
        lines = LineBatch(texts, decoded.locations, decoded.line_counts, decoded.rejected_lines)
        lines.drop_empty()
        return lines


def unwrap_json_column(table: OpenedFile, classifier: RowClassifier) -> OpenedFile:
    """Return a file that reads the rows in one column of `table`, or `table` itself if no column holds rows."""
    if len(table.columns) > _MAX_COLUMN_COUNT or len(set(table.columns)) < len(table.columns):
        return table
    kinds: Kinds = dict.fromkeys(table.columns, "text")
    if not (split := next(table.iter_splits(_SAMPLE_SIZE, Locator(), kinds), None)):
        return table
    cells = {
        name: convert_to_text(column.values[:_SAMPLE_ROW_COUNT]).values.to_pylist()
        for name, column in table.decoder.decode([split], kinds).columns.items()
    }
    rows = (dict(zip(cells, values, strict=True)) for values in zip(*cells.values(), strict=True))
    if not (column := next(filter(None, (find_envelope_key(row, classifier) for row in rows)), None)):
        return table

    def iter_splits(split_size: int, locator: Locator, kinds: Kinds) -> Iterator[FileSplit]:
        return table.iter_splits(split_size, locator, {column: "text"})

    sample_lines = "".join(cell.replace("\n", " ") + "\n" for cell in cells[column] if cell)
    sample = sample_json_lines([sample_lines.encode()], classifier)
    opened_file = build_json_file(table.name, table.size, sample, iter_splits)
    return replace(
        opened_file,
        decoder=replace(JsonLinesDecoder.from_sample(sample), load_lines=_ColumnLoader(table.decoder, column)),
        notes=(*table.notes, f"Rows were unwrapped from the column {column!r}.", *opened_file.notes),
    )
