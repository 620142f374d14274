import numpy as np
import pyarrow as pa
import pytest

from truedraw_audit.core.hashing import hash_text


def mix_pair(first, second):
    value = (first + (second + 1) * 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def compute_reference_hash(text):
    if text is None:
        return 0
    data = text.encode()
    words = [int.from_bytes(data[start : start + 8], "little") for start in range(0, len(data), 8)]
    return mix_pair(sum(mix_pair(word, index) for index, word in enumerate(words)), len(data))


@pytest.mark.parametrize(("row_count", "max_length"), [(20_000, 12), (500, 300), (3, 0)])
def test_hash_text_matches_the_scalar_definition(row_count, max_length):
    lengths = np.random.default_rng(0).integers(0, max_length + 1, row_count)
    texts = [None, *((f"{row}é-" * length)[:length] for row, length in enumerate(lengths))]
    expected = list(map(compute_reference_hash, texts))
    assert hash_text(pa.array(texts)).tolist() == expected
    assert hash_text(pa.array(texts)[2:]).tolist() == expected[2:]
