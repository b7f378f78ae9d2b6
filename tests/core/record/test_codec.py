import json
import math

from hypothesis import example, given, strategies as st

from niceeval_core.record.codec import dump

DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(DOCUMENTS)
@example({"timeout": math.inf, "huge": 10**299, "whole": 1.0})
@example({"text": "\ud800"})
@example({"\udfff": "key"})
@example(json.loads("[" * 120 + "]" * 120))
def test_a_dumped_document_reads_back_the_same(document):
    assert repr(json.loads(dump(document))) == repr(document)
