import json
from pathlib import Path

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardwell as sw
from shardwell.integrations.torch import LoaderDataset
from tests.support.command import torchrun
from tests.support.data import numbered, write_files
from tests.support.loading import drain, make

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture
def source(tmp_path):
    """On two ranks, one has a row for a seventh batch of 8 and the other has not."""
    return sw.read(write_files(tmp_path / "in", numbered(97), [30, 67]))


@pytest.mark.parametrize("framework", ["ddp", "lightning", "accelerate", "transformers"])
def test_two_processes_with_a_checkpoint_and_a_resume(source, tmp_path, framework):
    torchrun(Path(__file__).with_name("train.py"), framework, tmp_path)
    for rank in range(2):
        loader = make(source, 8, shuffle=True, shuffle_window=40, rank=rank, world_size=2)
        expected = drain(loader) + drain(loader)
        runs = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert runs == {str(step): expected[step:] for step in (0, 3, 7, 10)}


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 0},
        {"num_workers": 3},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=str,
)
def test_data_loader_repeats_no_row_and_follows_the_epoch(source, options):
    plain = make(source, 8, shuffle=True)
    first, second = drain(plain), drain(plain)
    dataset = LoaderDataset(sw.Loader(source, 8, shuffle=True))
    loader = DataLoader(dataset, batch_size=None, **options)
    assert (len(loader), drain(loader), drain(loader)) == (13, first, second)
    dataset.set_epoch(0)
    assert drain(loader) == first


@pytest.mark.parametrize("num_workers", [0, 2])
@pytest.mark.parametrize("steps", [5, 13, 14, 20])
def test_stateful_data_loader(source, num_workers, steps):
    def new():
        return StatefulDataLoader(
            LoaderDataset(sw.Loader(source, 8, shuffle=True)), batch_size=None, num_workers=num_workers
        )

    def stream(loader):
        while True:
            yield from (batch["id"].tolist() for batch in loader)

    plain = make(source, 8, shuffle=True)
    expected = drain(plain) + drain(plain) + drain(plain)
    running = stream(stopped := new())
    before = [next(running) for _ in range(steps)]
    (resumed := new()).load_state_dict(stopped.state_dict())
    running = stream(resumed)
    assert before + [next(running) for _ in range(39 - steps)] == expected
