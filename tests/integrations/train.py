"""Trains on two ranks with one framework, noting each batch: torchrun train.py FRAMEWORK FOLDER.

It makes an unbroken run of two epochs, saving checkpoints, and then a run from each checkpoint.
"""

import json
import os
import sys
from pathlib import Path

import torch

import shardwell as sw

FRAMEWORK, FOLDER = sys.argv[1], Path(sys.argv[2])
EPOCHS = 2
CHECKPOINTS = (3, 7, 10)  # An epoch has seven steps.
seen = []


def new_loader():
    return sw.Loader(sw.read(FOLDER / "in").select("id", "amount"), 8, shuffle=True, shuffle_window=40)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, id, amount):
        seen.append(id.tolist())
        return {"loss": (self.weight * amount).square().mean()}


def ddp(resume):
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo")
    model, loader = torch.nn.parallel.DistributedDataParallel(Model()), new_loader()
    if resume:
        loader.load_state_dict(torch.load(FOLDER / f"{resume}.pt"))
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            model(**batch)["loss"].backward()
            if not resume and torch.distributed.get_rank() == 0:
                torch.save(loader.state_dict(), FOLDER / f"{len(seen)}.pt")


def accelerate(resume):
    from accelerate import Accelerator

    from shardwell.integrations.accelerate import prepare

    accelerator = Accelerator(cpu=True)
    model, loader = accelerator.prepare(Model()), prepare(accelerator, new_loader())
    if resume:
        accelerator.load_state(FOLDER / str(resume), map_location="cpu")
    for epoch in range(loader.epoch, EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            accelerator.backward(model(**batch)["loss"])
            if not resume:
                accelerator.save_state(FOLDER / str(len(seen)))


def lightning(resume):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    saving = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=1, save_top_k=-1, auto_insert_metric_name=False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_checkpointing=not resume,
        callbacks=[] if resume else [saving],
    )
    trainer.fit(Module(), new_loader(), ckpt_path=FOLDER / f"{resume}.ckpt" if resume else None)


def transformers(resume):
    from transformers import TrainingArguments

    from shardwell.integrations.transformers import LoaderTrainer

    saving = {"save_strategy": "no"} if resume else {"save_steps": 1}
    arguments = TrainingArguments(
        FOLDER, num_train_epochs=EPOCHS, use_cpu=True, ddp_backend="gloo", report_to=[], disable_tqdm=True, **saving
    )
    trainer = LoaderTrainer(model=Model(), args=arguments, train_dataset=new_loader())
    trainer.train(str(FOLDER / f"checkpoint-{resume}") if resume else None)


runs = {}
for checkpoint in (0, *CHECKPOINTS):
    globals()[FRAMEWORK](checkpoint)
    runs[checkpoint], seen = seen, []
    torch.distributed.barrier()
(FOLDER / f"rank-{os.environ['RANK']}.json").write_text(json.dumps(runs))
torch.distributed.destroy_process_group()
