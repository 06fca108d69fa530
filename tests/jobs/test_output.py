import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.compute as pc
import pytest

import shardwell as sw
from shardwell.formats.parquet.format import ParquetFormat
from tests.support.data import ids, numbered, snapshot, spoil, write_files


@pytest.fixture
def source(tmp_path):
    return sw.read(write_files(tmp_path / "in", numbered(3000), [1000, 2000]))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def gate(monkeypatch):
    """Holds every Parquet writer until it is opened."""
    reached, opened = threading.Event(), threading.Event()
    write = ParquetFormat.write

    def held(*arguments):
        reached.set()
        assert opened.wait(60)
        write(*arguments)

    monkeypatch.setattr(ParquetFormat, "write", staticmethod(held))
    yield reached, opened
    opened.set()


def test_folder_holds_only_shards_and_manifest(source, out):
    written = source.write(out, shards=2)
    manifest = json.loads((out / "_manifest.json").read_text())
    names = [f"shard-0000{index}-{manifest['job']}.parquet" for index in range(2)]
    assert sorted(os.listdir(out)) == ["_manifest.json", *names]
    assert written.files == [str(out / name) for name in names]
    assert [ids(shard) for shard in written.shards] == [list(range(1500)), list(range(1500, 3000))]


def test_shards_are_equal_after_a_filter(source, out):
    written = source.filter(pc.field("amount") < 500.5).write(out, shards=4)
    assert [len(shard) for shard in written.shards] == [251, 250, 250, 250]
    assert ids(written) == list(range(1001))


def test_finished_job_returns_its_output_and_says_so(source, out, caplog):
    source.shuffle().write(out, 2)
    before = snapshot(out)
    assert len(source.shuffle().write(out, 2, workers=1, memory="64MB")) == 3000
    assert snapshot(out) == before
    assert "already holds the finished output" in caplog.text


@pytest.mark.parametrize(
    ("job", "change"),
    [
        (lambda data, out: data.shuffle(1).write(out, 2), "shuffle: seed was 0 and is now 1"),
        (lambda data, out: data.shuffle().write(out, 3), "write: shards was 2 and is now 3"),
        (lambda data, out: data.write(out, 2), r"the steps were \[shuffle\] and are now \[\]"),
        (lambda data, out: sw.read(data.files[0]).shuffle().write(out, 2), "no longer has .*part-0001"),
        (lambda data, out: sw.read(data.files[::-1]).shuffle().write(out, 2), "another order"),
        (lambda data, out: sw.read(data.files, columns=["id"]).shuffle().write(out, 2), "read: columns was null"),
    ],
)
def test_another_job_is_refused_with_what_changed(source, out, job, change):
    source.shuffle().write(out, 2)
    before = snapshot(out)
    with pytest.raises(sw.ShardwellError, match=f"(?s){change}.*overwrite=True"):
        job(source, out)
    assert snapshot(out) == before


def test_changed_input_is_another_job(source, out, tmp_path):
    source.write(out)
    write_files(tmp_path / "in", numbered(999))
    with pytest.raises(sw.ShardwellError, match=r"part-0000\.parquet changed"):
        sw.read(tmp_path / "in").write(out)


def test_tables_and_long_filters_are_told_apart(out, tmp_path):
    sw.read(numbered(10)).write(out)
    assert ids(sw.read(numbered(10)).write(out)) == list(range(10))
    with pytest.raises(sw.ShardwellError, match="other content"):
        sw.read(numbered(10, start=1)).write(out)
    values = list(range(100))
    sw.read(numbered(10)).filter(pc.field("id").isin(values)).write(tmp_path / "filtered")
    values[50] = -1
    with pytest.raises(sw.ShardwellError, match="filter: digest"):
        sw.read(numbered(10)).filter(pc.field("id").isin(values)).write(tmp_path / "filtered")


def test_overwrite_replaces_only_what_shardwell_wrote(source, out):
    old = source.write(out, 3)
    (out / "notes.txt").write_text("mine")
    shutil.copy(old.files[0], out / "shard-00009-mine.parquet")
    for _ in range(2):
        new = source.limit(10).write(out, 1, overwrite=True)
        assert ids(new) == list(range(10))
        assert set(os.listdir(out)) == {
            "_manifest.json",
            "notes.txt",
            "shard-00009-mine.parquet",
            os.path.basename(*new.files),
        }


def test_old_output_stays_until_the_commit(source, out, gate, monkeypatch):
    reached, opened = gate
    source.write(out, 2, "arrow")
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(source.limit(5).write, out, overwrite=True)
        assert reached.wait(60)
        assert ids(sw.read(out)) == list(range(3000))
        opened.set()
        assert ids(replacing.result()) == list(range(5))


def test_one_job_at_a_time(source, out, gate, caplog):
    reached, opened = gate
    with ThreadPoolExecutor() as pool:
        first = pool.submit(source.write, out, 2)
        assert reached.wait(60)
        with pytest.raises(sw.ShardwellError, match="has not finished"):
            sw.read(out)
        with pytest.raises(sw.ShardwellError, match=r"another job is writing .* shards was 2 and is now 3"):
            source.write(out, 3, overwrite=True)
        twin = pool.submit(source.write, out, 2)
        while "Waiting for its result" not in caplog.text:
            assert not twin.done()
            time.sleep(0.01)
        opened.set()
        assert first.result().files == twin.result().files
    assert len(os.listdir(out)) == 3


def test_failed_overwrite_keeps_the_old_output(source, out):
    sw.read(numbered(7)).write(out)
    spoil(source.files[1])
    with pytest.raises(sw.ShardwellError, match="part-0001"):
        source.shuffle().write(out, overwrite=True)
    assert ids(sw.read(out)) == list(range(7))


@pytest.mark.parametrize("name", ["data.parquet", "notes.txt", "_work/mine.txt"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_folder_with_other_files_is_refused(source, out, name, overwrite):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    with pytest.raises(sw.ShardwellError, match=f"holds other files.*{os.path.basename(name)}"):
        source.write(out, overwrite=overwrite)
    assert list(snapshot(out).values()) == [b"mine"]


@pytest.mark.parametrize("place", ["in", "in/shuffled", ".", "link"])
def test_output_that_overlaps_the_input_is_refused(source, tmp_path, place):
    (tmp_path / "link").symlink_to(tmp_path / "in")
    before = snapshot(tmp_path / "in")
    with pytest.raises(sw.ShardwellError, match="overlaps the input"):
        source.write(tmp_path / place, overwrite=True)
    assert snapshot(tmp_path / "in") == before


def test_written_dataset_cannot_replace_itself(source, out):
    with pytest.raises(sw.ShardwellError, match="overlaps the input"):
        source.write(out).shuffle().write(out, overwrite=True)


def test_manifest_cannot_name_files_elsewhere(source, out):
    name = os.path.basename(*source.write(out, 1).files)
    manifest = out / "_manifest.json"
    manifest.write_text(manifest.read_text().replace(name, "../in/part-0000.parquet"))
    with pytest.raises(sw.ShardwellError, match="is not the name of a shard"):
        sw.read(numbered(1)).write(out, overwrite=True)
    assert len(ids(source)) == 3000


@pytest.mark.parametrize("memory", ["lots", "", "-5MB", "5 parsecs", 0, -1, 1.5, True, [512]])
def test_nonsense_memory(source, out, memory):
    with pytest.raises(sw.ShardwellError, match='memory must be a size such as "512MB"'):
        source.write(out, memory=memory)
    assert not out.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "shards must be a whole number, 1 or more; got 0"),
        ({"workers": -1}, "workers must be"),
        ({"format": "xlsx"}, 'format must be one of "parquet"'),
        ({"memroy": "1GB"}, "memroy= is not an option"),
    ],
)
def test_bad_options(source, out, options, message):
    with pytest.raises(sw.ShardwellError, match=message):
        source.write(out, **options)


def test_file_named_after_a_shard_is_never_deleted(source, out):
    sidecar = source.write(out, 1).files[0] + ".md5"
    Path(sidecar).write_text("mine")
    for _ in range(3):
        source.write(out, 1, overwrite=True)
    assert Path(sidecar).read_text() == "mine"


def test_output_that_a_glob_would_match_is_refused(source, tmp_path):
    with pytest.raises(sw.ShardwellError, match="overlaps the input"):
        sw.read(f"{tmp_path}/in/**/*.parquet").write(tmp_path / "in" / "out")
    assert len(sw.read(f"{tmp_path}/in/*.parquet").write(tmp_path / "in" / "out")) == 3000
