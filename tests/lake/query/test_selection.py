from datetime import timedelta

import numpy as np
import pytest
from PIL import Image

from replaylake.core.errors import ConfigError
from replaylake.core.spaces import Box, Dict
from replaylake.report.frames import write_frames
from tests.lake.counting import add, numbers_in


@pytest.fixture
def daily(lake):
    return add(lake, range(6), tags=[{"start_time": f"2026-03-0{day + 1}T06:00+01:00"} for day in range(6)])


def test_episodes_are_excluded_by_number_or_id(lake, daily):
    last = daily.table()["id"][5]
    assert numbers_in(lake.select("data", into="rest", where="length > 1", exclude=[1, last[:8]])) == [2, 3]


@pytest.mark.parametrize(
    ("exclude", "message"),
    [([6], "from 0 to 5"), (["-1"], "no episodes"), (["g" * 8], "no episodes"), (range(6), "is left")],
)
def test_a_bad_exclusion_makes_no_dataset(lake, daily, exclude, message):
    with pytest.raises(ConfigError, match=message):
        lake.select("data", into="bad", exclude=exclude)
    assert lake.names() == ["data"]


def test_a_span_counts_back_from_the_newest_episode_whatever_the_filter(lake, daily):
    assert numbers_in(lake.select("data", into="recent", where="terminated", last=timedelta(days=3))) == [4]
    sides = lake.split("data", into=("old", "new"), last=timedelta(days=2))
    assert list(map(numbers_in, sides)) == [[0, 1, 2, 3], [4, 5]]
    with pytest.raises(ConfigError, match="one of --at and --last"):
        lake.split("data", into=("old", "new"), last=timedelta(days=2), at="2026-03-02")


def test_one_episode_to_exclude_is_not_taken_digit_by_digit(lake):
    add(lake, range(13))
    for exclude in ("12", 12, np.array([12, 12])):
        assert numbers_in(lake.select("data", into="rest", exclude=exclude)) == list(range(12))


def test_a_span_needs_times_only_where_the_filter_leaves_an_episode(lake, daily):
    add(lake, [6], tags=[{"synthetic": "stitch"}])
    span = timedelta(days=2)
    assert numbers_in(lake.select("data", into="recent", where="synthetic IS NULL", last=span)) == [4, 5]
    with pytest.raises(ConfigError, match="1 of 7 episodes have no 'start_time'"):
        lake.select("data", into="recent", last=span)


def test_frames_of_any_layout_stay_inside_an_empty_folder(lake, daily, tmp_path):
    space = Dict(
        members={"../stack": Box.of([2, 4, 5], "uint8", channels="first"), "depth": Box.of([4, 5], "uint8")}
    )
    stack = np.arange(40, dtype=np.uint8).reshape(2, 4, 5)
    seen = {"../stack": stack, "depth": stack[1]}
    with (
        lake.recorder("seen", observation_space=space, action_space=Box.of([1])) as recorder,
        recorder.episode(seen) as episode,
    ):
        episode.step([0], 0.0, seen, truncated=True)
    dataset, folder = lake.open("seen"), tmp_path / "frames"

    count, overviews = write_frames(dataset, dataset.table()["id"][0], folder)

    assert count == 4 and len(list(folder.iterdir())) == 6
    for path, frame in zip(overviews, (stack.reshape(8, 5), stack[1]), strict=True):
        np.testing.assert_array_equal(Image.open(path), np.hstack([frame, frame]))
    for source, message in ((dataset, "not an empty folder"), (daily, "has no images")):
        with pytest.raises(ConfigError, match=message):
            write_frames(source, source.table()["id"][0], folder)
