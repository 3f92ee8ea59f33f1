"""Finding files, unpacking them, and refusing those that reach outside or are not what they claim."""

import bz2
import gzip
import lzma
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pytest

from replaylake.core.errors import ConfigError, DataError
from replaylake.formats import errors

from .helpers import d4rl_arrays, write_hdf5, write_pickle


@pytest.fixture
def file(tmp_path):
    return write_hdf5(tmp_path / "in" / "a.hdf5", d4rl_arrays())


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_compressed_and_renamed_copy_adds_nothing(codec, file, tmp_path, load):
    version = load(file).dataset.version
    (tmp_path / "copy").write_bytes(codec.compress(file.read_bytes()))
    again = load(tmp_path / "copy")
    assert (again.dataset.version, again.added, again.duplicates) == (version, 0, 2)


def test_folders_globs_and_archives_find_the_same_files(file, tmp_path, load):
    write_hdf5(file.parent / "deep" / "b.hdf5", d4rl_arrays(rewards=np.zeros(4, np.float32)))
    (file.parent / "LICENSE").write_text("Use it as you like.\n")
    (file.parent / ".hidden").write_bytes(b"\x80\x04")
    folder = load(file.parent)
    assert (len(folder.dataset), folder.notes.counts) == (4, {"files of other kinds skipped": 1})
    archives = [shutil.make_archive(tmp_path / "all", kind, file.parent) for kind in ("zip", "gztar")]
    for index, path in enumerate([file.parent / "**" / "*.hdf5", *archives]):
        assert load(path, into=f"copy{index}").dataset.version == folder.dataset.version


def test_a_format_picks_among_the_files_of_a_folder_and_a_wrong_one_is_refused(file, load):
    write_pickle(file.with_name("b.pkl"), d4rl_arrays())
    with pytest.raises(DataError, match=r"a.hdf5 is d4rl, .*b.pkl is pickle"):
        load(file.parent)
    assert load(file.parent, format="pickle").sources == [file.with_name("b.pkl").as_posix()]
    with pytest.raises(DataError, match=r"not in the format d3rlpy. It looks like d4rl"):
        load(file, format="d3rlpy")
    with pytest.raises(ConfigError, match="Did you mean 'minari'"):
        load(file, format="minary")
    with pytest.raises(ConfigError, match="no file or folder"):
        load(file.with_name("*.npz"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.hdf5", b"episode,obs_0,action,reward\n0,1,1,1\n", "not the .hdf5 file that its name says"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.parquet", b"PAR1\0\0\0\0\0\0", "damaged or cut short"),
        ("a.pkl", b"\x80\x04]", "damaged or cut short"),
        ("a.npz", b"PK\x03\x04\0\0", "damaged or cut short"),
        ("a.gz", gzip.compress(bytes(999), mtime=0)[:-9], "damaged or cut short"),
        ("a.bin", b"\0\1\2", "not in any of the formats"),
        ("a.bin", b"", "empty"),
    ],
)
def test_a_file_that_is_not_what_it_claims_gets_one_paragraph(name, content, message, tmp_path, load):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.*{message}") as refusal:
        load(tmp_path / name)
    assert "\n" not in str(refusal.value)


def test_a_file_that_is_cut_short_is_not_skipped_in_a_folder(file, load, lake):
    file.with_name("b.hdf5").write_bytes(file.read_bytes()[:-10])
    with pytest.raises(DataError, match=r"b.hdf5.*cut short"):
        load(file.parent)
    assert "data" not in lake


@pytest.mark.parametrize("kind", ["external link", "soft link", "external storage", "virtual"])
def test_hdf5_never_leads_into_another_file(kind, file, tmp_path, load):
    with h5py.File(path := write_hdf5(tmp_path / "b.hdf5", d4rl_arrays(rewards=None)), "a") as root:
        if kind == "external link":
            root["rewards"] = h5py.ExternalLink(file, "rewards")
        elif kind == "soft link":
            root["other"], root["rewards"] = h5py.ExternalLink(file, "/"), h5py.SoftLink("/other/rewards")
        elif kind == "external storage":
            root.create_dataset("rewards", (4,), "u1", external=[(file, 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "f4")
            layout[:] = h5py.VirtualSource(file, "rewards", (4,))
            root.create_virtual_dataset("rewards", layout)
    with pytest.raises(DataError, match=r"b.hdf5: /rewards .* never"):
        load(path)


def test_hdf5_that_claims_a_huge_array_or_endless_groups_is_refused(tmp_path, load):
    with h5py.File(path := write_hdf5(tmp_path / "a.hdf5", d4rl_arrays(observations=None)), "a") as root:
        root.create_dataset("observations", (4, 10**12), "f4", chunks=(1, 100))
    with pytest.raises(DataError, match="500 times its stored size"):
        load(path)
    with h5py.File(write_hdf5(path, d4rl_arrays(observations=None)), "a") as root:
        group = root.create_group("observations")
        group["again"] = group
    with pytest.raises(DataError, match="limit of 16 levels"):
        load(path)


def test_damaged_text_is_refused_before_the_library_loops_or_crashes_on_it(tmp_path, load):
    path = write_hdf5(tmp_path / "a.hdf5", d4rl_arrays() | {"infos/mode": ["a", "b", "c", "d"]})
    assert next(load(path).dataset.episodes()).infos["mode"].tolist() == ["a", "b"]
    content = bytearray(path.read_bytes())
    first_object = content.index(b"GCOL") + 16
    content[first_object : first_object + 16] = bytes(16)
    path.write_bytes(content)
    with pytest.raises(DataError, match="holds text is damaged"):
        load(path)
    write_hdf5(path, {"data/demo_0/actions": [0], "mask/train": ["demo_0"]})
    path.write_bytes(path.read_bytes().replace(b"\x19\x01\x01\x00\x10", b"\x19\x59\x01\x00\x10"))
    with pytest.raises(DataError, match="neither text nor bytes"):
        load(path)


def test_names_from_a_file_cannot_control_the_terminal(tmp_path, load):
    odd = {"\x1b[2J\n": [0] * 4}
    assert r"\x1b[2J\n" in load(write_hdf5(tmp_path / "a.hdf5", d4rl_arrays() | odd)).notes.remarks[-1]
    with pytest.raises(DataError) as refusal:
        load(
            write_hdf5(
                tmp_path / "b.hdf5", d4rl_arrays(observations=None) | {"observations/\x1b[2J\n": [b"a"] * 4}
            )
        )
    assert r"\x1b[2J\n" in str(refusal.value)


def test_archive_members_cannot_reach_outside(file, tmp_path, load):
    for name in ("../escaped", "a\\..\\..\\escaped", str(tmp_path / "escaped")):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr(name, "text")
        with pytest.raises(DataError, match="leads outside"):
            load(tmp_path / "a.zip")
    assert not (tmp_path / "escaped").exists()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("a.hdf5")
        link.type, link.linkname = tarfile.SYMTYPE, str(file)
        archive.addfile(link)
    with pytest.raises(DataError, match="is a link"):
        load(tmp_path / "a.tar")


def test_archives_that_expand_or_nest_too_far_are_refused(tmp_path, load, monkeypatch):
    monkeypatch.setattr(errors, "FREE_EXPANSION_BYTES", 1 << 20)
    (tmp_path / "a.bz2").write_bytes(bz2.compress(bytes(4 << 20)))
    np.savez_compressed(tmp_path / "a.npz", observations=np.zeros(1 << 20), actions=[0])
    for name in ("a.bz2", "a.npz"):
        with pytest.raises(DataError, match="expands to more than"):
            load(tmp_path / name)
    content = b"text"
    for _ in range(5):
        content = gzip.compress(content)
    (tmp_path / "a.gz").write_bytes(content)
    with pytest.raises(DataError, match="limit of 4"):
        load(tmp_path / "a.gz")
