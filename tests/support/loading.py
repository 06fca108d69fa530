"""Loaders, seen as lists of ids."""

import json

import shardwell as sw


def make(dataset, batch_size, **options):
    return sw.Loader(dataset, batch_size, batch_format="numpy", **options)


def drain(loader):
    return [batch["id"].tolist() for batch in loader]


def batches(dataset, batch_size, **options):
    return drain(make(dataset, batch_size, **options))


def flat(lists):
    return [each for batch in lists for each in batch]


def take(loader, steps):
    """Some batches, and the state after them as it comes back from a file."""
    running = iter(loader)
    taken = [next(running)["id"].tolist() for _ in range(steps)]
    return taken, json.loads(json.dumps(loader.state_dict()))


def loaded(loader, state):
    loader.load_state_dict(state)
    return loader
