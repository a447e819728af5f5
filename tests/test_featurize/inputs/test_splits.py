"""The split of clips that come without one."""

from collections import Counter

import pytest

from featurize import find_clips

from .writing import write_lines


def listed(tmp_path, lines, **options):
    return find_clips(manifest=write_lines(tmp_path / "clips.jsonl", *lines), **options)


@pytest.mark.parametrize("pattern", ["v{}.mp4", "day{}/clip.mp4", "day{}/camera/clip.mp4"])
def test_it_is_80_10_10_steady_and_keeps_spans_together(tmp_path, pattern):
    lines = [{"video": pattern.format(number // 2), "start": number % 2, "end": 5} for number in range(1000)]
    clips = listed(tmp_path, lines)
    sizes = Counter(clip.split for clip in clips)
    assert sizes == pytest.approx({"train": 800, "val": 100, "test": 100}, abs=45)
    assert all(first.split == second.split for first, second in zip(clips[::2], clips[1::2]))
    assert listed(tmp_path, lines[300:]) == clips[300:]
    assert listed(tmp_path, lines, split_seed=1) != clips


def test_a_videos_folder_does_not_change_its_split(tmp_path):
    flat = listed(tmp_path, [{"video": f"v{number}.mp4"} for number in range(50)])
    nested = listed(tmp_path, [{"video": f"{number % 3}/v{number}.mp4"} for number in range(50)])
    assert [clip.split for clip in nested] == [clip.split for clip in flat]
