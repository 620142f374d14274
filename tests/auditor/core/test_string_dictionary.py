import numpy as np
import pyarrow as pa
import pytest

from truedraw_audit.core.string_dictionary import StringDictionary


@pytest.mark.parametrize("distinct_count", [1, 1_000, 70_000])
def test_codes_identify_the_encoded_texts(distinct_count):
    texts = pa.array([None, *(f"item-{index}" for index in range(distinct_count))])
    hashes, dictionary = StringDictionary.encode(texts)
    assert dictionary.texts.take(dictionary.get_codes(hashes)).to_pylist() == texts.to_pylist()


def test_dictionary_encoded_input_keeps_only_the_values_that_occur():
    indices = np.append(np.zeros(100_000, np.int32), np.int32(2))
    _, dictionary = StringDictionary.encode(pa.DictionaryArray.from_arrays(indices, ["first", "unused", "last"]))
    assert set(dictionary.texts.to_pylist()) == {None, "first", "last"}
