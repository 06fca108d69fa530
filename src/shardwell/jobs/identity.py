"""What makes two jobs the same job, and how to say in what they differ."""

import json
from typing import Any

import xxhash

from shardwell.jobs.plan import Plan

Identity = dict[str, Any]


def identify(plan: Plan, output: dict[str, Any]) -> Identity:
    """Plain JSON, the same in every process. Workers and memory are no part of it."""
    steps = [{"step": step.name, **step.settings()} for step in plan.steps]
    identity: Identity = json.loads(json.dumps({"input": plan.source.identity(), "steps": steps, "output": output}))
    return identity


def job_name(identity: Identity, taken: str | None) -> str:
    """Part of each shard's name. It differs from `taken`, whose files must stay until the commit."""
    digest = xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())
    return digest[8:] if digest[:8] == taken else digest[:8]


def difference(old: Identity, new: Identity) -> str | None:
    """The first thing that changed, in words."""
    if change := _files_difference(old["input"].get("files", []), new["input"].get("files", [])):
        return change
    if old["input"].get("table") != new["input"].get("table"):
        return "the table in memory has other content"
    old_names, new_names = ([step["step"] for step in each["steps"]] for each in (old, new))
    if old_names != new_names:
        return f"the steps were [{', '.join(old_names)}] and are now [{', '.join(new_names)}]"
    sections = [
        ("read", old["input"], new["input"]),
        *zip(old_names, old["steps"], new["steps"], strict=True),
        ("write", old["output"], new["output"]),
    ]
    for name, before, after in sections:
        for key in before | after:
            if before.get(key) != after.get(key):
                return f"{name}: {key} was {json.dumps(before.get(key))} and is now {json.dumps(after.get(key))}"
    return None


def _files_difference(old: list[list[Any]], new: list[list[Any]]) -> str | None:
    before, after = ({path: version for path, *version in files} for files in (old, new))
    for path in after:
        if path not in before:
            return f"the input has a new file, {path}"
    for path, version in before.items():
        if path not in after:
            return f"the input no longer has {path}"
        if version[:2] != after[path][:2]:
            return f"the input file {path} changed"
    return None if old == new else "the input files come in another order, or are read in another way"
