import pytest

from replaylake.core.cache import CacheSlot, ResultCache


@pytest.fixture
def cache(tmp_path):
    cache = ResultCache(tmp_path)
    with cache.slot("fit", {"steps": 1}, "code").writing({"loss": 0.5}) as draft:
        (draft / "weights").write_text("123")
    return cache


def test_a_result_is_found_by_its_recipe_and_code(cache):
    assert cache.slot("fit", {"steps": 1}, "code").read() == {"loss": 0.5}
    assert cache.slot("fit", {"steps": 2}, "code").read(any_code=True) is None
    edited = cache.slot("fit", {"steps": 1}, "edited code")
    assert edited.read() is None and edited.read(any_code=True) == {"loss": 0.5}


@pytest.mark.parametrize(
    ("file", "text"), [("weights", "124"), ("weights", None), ("cached.json", "{"), ("cached.json", "[]")]
)
def test_a_damaged_result_counts_as_absent(cache, file, text):
    slot = cache.slot("fit", {"steps": 1}, "code")
    (slot.folder / file).write_text(text) if text else (slot.folder / file).unlink()
    assert slot.read() is None and slot.read(any_code=True) is None and not list(cache.values("fit"))


def test_a_failed_write_keeps_the_earlier_result(cache):
    slot = cache.slot("fit", {"steps": 1}, "code")
    with pytest.raises(KeyboardInterrupt), slot.writing({"loss": 9}):
        raise KeyboardInterrupt
    assert list(cache.values("fit")) == [{"loss": 0.5}]


def test_a_pinned_entry_stays_so_when_it_is_filled_again(cache):
    CacheSlot(cache.entry("seeds", "study", pin=True) / "seed-0", "code").write({})
    CacheSlot(cache.entry("seeds", "study") / "seed-0", "edited code").write({})
    assert cache.evictable() == [cache.entry("fit", {"steps": 1})]
