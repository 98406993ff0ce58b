from hypothesis import given
from hypothesis import strategies as st

from phytoset.exports.licenses import is_shareable
from phytoset.exports.text import deduplicate_names, slugify_name


@given(
    st.lists(st.text() | st.sampled_from(["a b", "A_B", "a/b", "a_b_2", "..", "CON", "é" * 300]))
)
def test_slugs_are_valid_and_unique(texts):
    names = deduplicate_names(map(slugify_name, texts), "_")
    assert len({name.casefold() for name in names}) == len(texts)
    for name in names:
        assert not set(name) & set('/\\:*?"<>| \n\0')
        assert name[0] != "."
        assert name.lower() != "con"
        assert len(name.encode()) < 120


def test_only_known_open_licences_are_shareable():
    assert all(map(is_shareable, ["CC BY 4.0", "cc-by-nc", "CC0", "MIT AND CC-BY-SA-4.0"]))
    closed = ["unknown", "academic use only", "All rights reserved", "CC-BY-4.0 AND unknown"]
    assert not any(map(is_shareable, [*closed, "CC-BY-4.0, research only", ""]))
