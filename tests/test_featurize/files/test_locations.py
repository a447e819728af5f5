"""Opening paths, members of archives and folders of frames."""

import io
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from featurize.files.locations import fingerprint, frame_files, in_archive, open_location, size_of

from ..inputs.writing import stand_ins, write, write_tar

MEMBERS = {f"a/{seed}.bin": np.random.default_rng(seed).bytes(60_000) for seed in range(4)}


@pytest.fixture(params=["tar", "zip"])
def members(request, tmp_path):
    """The bytes of each member of an archive, by its location."""
    path = tmp_path / f"archive.{request.param}"
    if request.param == "tar":
        write_tar(path, MEMBERS)
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in MEMBERS.items():
                archive.writestr(name, data)
    return {in_archive(request.param, path, name): data for name, data in MEMBERS.items()}


def read_in_pieces(location):
    with open_location(location) as file:
        return b"".join(iter(lambda: file.read(500), b""))


def test_a_member_reads_and_seeks_as_its_file_does(members, tmp_path):
    location, data = list(members.items())[1]
    assert size_of(location) == len(data)
    assert fingerprint(location) == fingerprint(str(write(tmp_path / "unpacked", data)))
    with open_location(location) as file:
        file.seek(-10, io.SEEK_END)
        assert file.read(100) == data[-10:]
        file.seek(5)
        assert file.read(5) == data[5:10]
    assert size_of(location.replace("1.bin", "9.bin")) is None


def test_threads_share_an_archive(members):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_in_pieces, list(members) * 5)) == list(members.values()) * 5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_does_not_move_its_parents_place(members):
    first, second, *_ = members
    with open_location(first) as file:
        beginning = file.read(10)
        child = os.fork()
        if child == 0:
            try:
                os._exit(0 if read_in_pieces(second) == members[second] else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert beginning + file.read() == members[first]


def test_a_tar_file_that_is_cut_short_fails_that_member_alone(tmp_path):
    path = write_tar(tmp_path / "cut.tar", MEMBERS)
    write(path, path.read_bytes()[:90_000])
    assert read_in_pieces(in_archive("tar", path, "a/0.bin")) == MEMBERS["a/0.bin"]
    with pytest.raises(OSError, match="truncated"):
        open_location(in_archive("tar", path, "a/1.bin"))


@pytest.mark.parametrize("location", ["/" + "x" * 300, "/a\0b", "foo://x.mp4", "zip://a::/a\0b", "tar://a::foo://b"])
def test_a_path_that_cannot_exist_has_no_size_and_does_not_open(location):
    assert not size_of(location)
    assert frame_files(location) is None
    with pytest.raises(OSError):
        fingerprint(location)


def test_frames_are_in_numeric_order_without_other_files(tmp_path):
    frames = ["img_2.jpg", "img_10.JPG", "img_100.jpg"]
    stand_ins(tmp_path, *frames, "flow_x_1.jpg", "cover.jpg", "._img_3.jpg", "notes1.txt")
    assert frame_files(str(tmp_path)) == [str(tmp_path / name) for name in frames]
    assert size_of(str(tmp_path)) == sum((tmp_path / name).stat().st_size for name in frames)
    assert frame_files(str(tmp_path / "cover.jpg")) is None
    stand_ins(tmp_path, "depth_1.png")
    with pytest.raises(OSError, match=r"depth_#\.png"):
        frame_files(str(tmp_path))


def test_a_folders_fingerprint_follows_its_frames(tmp_path):
    folder = stand_ins(tmp_path / "a", *(f"{number}.png" for number in range(30)))
    copy = shutil.copytree(folder, tmp_path / "b")
    assert fingerprint(str(copy)) == fingerprint(str(folder))
    write(copy / "13.png", "another picture")
    assert fingerprint(str(copy)) != fingerprint(str(folder))
