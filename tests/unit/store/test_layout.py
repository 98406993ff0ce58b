import os

import pytest
from support.factories import write_file

from phytoset.errors import InputError
from phytoset.operations.tags import add_tag, delete_tag
from phytoset.store import Store
from phytoset.store.documents import CATALOGUE_ENTRY, CURRENT_RELEASE
from phytoset.store.ledgers import append_rows

FIRST_ID, SECOND_ID = "ab" + "0" * 14, "ab" + "1" * 14


@pytest.fixture
def store(tmp_path):
    store = Store.open(str(tmp_path), create=True)
    for release_id in (FIRST_ID, SECOND_ID):
        CATALOGUE_ENTRY.write(store, {"file": "", "tables": {}}, release_id)
    CURRENT_RELEASE.write(store, {"release": SECOND_ID})
    append_rows(store, "tags", [])
    return store


def test_get_release_accepts_a_tag_an_id_or_a_prefix(store):
    assert add_tag(store, "v1", "ab0") == FIRST_ID
    assert [store.get_release(name).id for name in ("v1", "ab0", FIRST_ID)] == [FIRST_ID] * 3
    assert store.get_release().id == store.get_release("current").id == SECOND_ID
    assert store.get_release().get_image_path("cd12") == store.root / "images/cd/cd12"
    delete_tag(store, "v1")
    with pytest.raises(InputError, match="No release has the tag or id 'v1'"):
        store.get_release("v1")


def test_ambiguous_prefix_lists_the_releases(store):
    with pytest.raises(InputError, match=f"several release ids: {FIRST_ID}, {SECOND_ID}"):
        store.get_release("ab")


@pytest.mark.parametrize("name", ["current", FIRST_ID, "v 1", "-v", ""])
def test_invalid_tag_is_refused(store, name):
    with pytest.raises(InputError, match="cannot be a tag"):
        add_tag(store, name)


def test_store_creation_refuses_non_empty_directory(tmp_path):
    write_file(tmp_path / "data/images/ears/0.csv", "x,y")
    with pytest.raises(InputError, match="not empty: it contains 'images'"):
        Store.open(tmp_path / "data", create=True)
    assert os.listdir(tmp_path / "data") == ["images"]  # noqa: PTH208
    write_file(tmp_path / "volume/.gitkeep", "")
    (tmp_path / "volume/lost+found").mkdir()
    assert Store.open(tmp_path / "volume", create=True).get_current_release_id() is None
