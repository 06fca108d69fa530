import json
from pathlib import Path

import lightning
import pyarrow.compute as pc
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import TrainingArguments

import shardwell as sw
from shardwell.integrations.lightning import ResumeLoader
from shardwell.integrations.torch import LoaderDataset
from shardwell.integrations.transformers import LoaderTrainer
from tests.support.command import torchrun
from tests.support.data import numbered, write_files
from tests.support.loading import drain, make, take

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


@pytest.mark.parametrize("num_workers", [0, 1])
def test_data_loader_follows_the_loader_that_it_wraps(source, num_workers):
    plain = make(source, 8, shuffle=True)
    plain.set_epoch(2)
    _, state = take(plain, 5)
    rest, following = drain(plain)[5:], drain(plain)
    wrapped = DataLoader(LoaderDataset(loader := sw.Loader(source, 8, shuffle=True)), None, num_workers=num_workers)
    loader.load_state_dict(state)
    assert (drain(wrapped), loader.epoch, drain(wrapped)) == (rest, 3, following)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen += batch["id"].tolist()
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, callbacks, checkpoint=None):
    options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": not checkpoint}
    lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=callbacks, **options).fit(
        model := Recorder(), loader, ckpt_path=checkpoint
    )
    return model.seen


@pytest.mark.parametrize(("filtered", "batch_size"), [(False, 3), (False, 20), (False, 8), (True, 8)])
def test_lightning_finishes_a_resumed_epoch_exactly(source, tmp_path, filtered, batch_size):
    dataset = source.filter(pc.field("id") >= 0) if filtered else source
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False)
    at_epoch_end = ModelCheckpoint(tmp_path, "end{epoch}", save_top_k=-1, auto_insert_metric_name=False)
    expected = fit(sw.Loader(dataset, 8, shuffle=True), [saving, at_epoch_end])
    for step, rows in [(3, 24), (12, 96), (13, 97), ("end0", 97), (20, 153)]:
        assert (
            fit(sw.Loader(dataset, batch_size, shuffle=True), [ResumeLoader()], tmp_path / f"{step}.ckpt")
            == expected[rows:]
        )


def test_lightning_without_the_callback_is_warned_of_dropped_rows(source, tmp_path):
    fit(sw.Loader(source, 8), [ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)])
    with pytest.warns(UserWarning, match="ResumeLoader"):
        fit(sw.Loader(source, 20), [], tmp_path / "step=3.ckpt")


def test_trainer_refuses_a_checkpoint_of_another_loader(source, tmp_path):
    class Model(torch.nn.Linear):
        def forward(self, amount):
            return {"loss": super().forward(amount[:, None]).mean()}

    def train(batch_size, seed, resume):
        arguments = TrainingArguments(tmp_path / "run", max_steps=3, save_steps=2, use_cpu=True, report_to=[])
        loader = sw.Loader(source.select("amount"), batch_size, shuffle=True, seed=seed)
        LoaderTrainer(model=Model(1, 1), args=arguments, train_dataset=loader).train(resume)

    train(8, 0, None)
    for batch_size, seed, message in [(8, 1, "seed was 0 and is now 1"), (9, 0, "batch_size was 8 and is now 9")]:
        with pytest.raises(sw.ShardwellError, match=message):
            train(batch_size, seed, True)
