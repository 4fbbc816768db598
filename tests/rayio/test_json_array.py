import json
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from collector.rayio import json_array

text = st.lists(st.sampled_from([*'"\\,[]{}é', '{"id"']), max_size=5).map("".join)
values = st.recursive(
    st.none() | st.integers(0, 99) | text,
    lambda inner: st.lists(inner, max_size=3) | st.fixed_dictionaries({"id": inner}),
    max_leaves=6,
)
# Objects that begin alike, also within each other, make the splitter guess right and wrong.
elements = st.lists(st.fixed_dictionaries({"id": values}) | values, max_size=8)


def split(body, size):
    splitter = json_array.Splitter()
    blocks = [*(body[at : at + size] for at in range(1, len(body), size)), b""]
    pieces = [piece for block in blocks for piece in splitter.feed(block, is_last=not block)]
    found = [json.loads(bytes(element)) for piece in pieces for element in piece.elements]
    assert found == [element for piece in pieces for element in json.loads(piece.text)]
    return found, splitter


@given(elements, st.integers(1, 60), st.sampled_from([None, 1]))
def test_the_elements_are_the_same_wherever_the_blocks_end(wanted, size, indent):
    rest = b', "more": [{"id": 1}, {"id": 2}]}'
    found, splitter = split(json.dumps(wanted, indent=indent).encode() + rest, size)
    assert (found, splitter.rest, splitter.left_out) == (wanted, rest, [])


@given(elements, st.integers(1, 15))
@example([{"id": "x" * 99}, 1, "y" * 99, "z" * 99], 7)
def test_a_large_element_costs_only_itself(wanted, size):
    texts = [json.dumps(element).encode() for element in wanted]
    with mock.patch.object(json_array, "MAX_ELEMENT_BYTES", 30):
        found, splitter = split(b"[%b]" % b",".join(texts), size)
    assert found == [json.loads(text) for text in texts if len(text) <= 30]
    assert splitter.left_out == [len(text) for text in texts if len(text) > 30]


@pytest.mark.parametrize("size", [1, 4, 100])
@pytest.mark.parametrize(
    "body", [b"[", b'[{"a":1},{"a":2}', b"[1,]", b"[,1]", b"[1,,2]", b"[1}", b"[{]]", b"[1 2]"]
)
def test_what_is_no_array_is_refused(body, size):
    with pytest.raises(ValueError):
        split(body, size)
