"""Turns what a user names (a file, a folder or a glob) into paths."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

from shardwell.errors import ShardwellError
from shardwell.storage.files import reading

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Match:
    """What one name stands for. `root` is the deepest folder that the user spelled out."""

    root: str
    paths: list[str]


def local_path(name: str | os.PathLike[str]) -> str:
    path = os.fspath(name).removeprefix("file://")
    if _URL.match(path):
        scheme = path.partition("://")[0]
        raise ShardwellError(f"{scheme}:// locations are not supported. Copy or mount the files, and name their path.")
    return os.path.expanduser(path)


def is_ignored(name: str) -> bool:
    """`_source=web` is a partition, not a hidden folder."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def match(name: str) -> Match:
    if os.path.exists(name):
        path = os.path.abspath(name)
        return Match(path if os.path.isdir(path) else os.path.dirname(path), [path])
    if not _WILDCARD.search(name):
        raise ShardwellError(f"no file matched {name}: it does not exist (the working folder is {os.getcwd()}).")
    parts = PurePath(name).parts
    fixed = list(itertools.takewhile(lambda part: not _WILDCARD.search(part), parts))
    root = os.path.abspath(os.path.join(".", *fixed))
    pattern = parts[len(fixed) :]
    named_hidden = any(map(is_ignored, pattern))
    found = {PurePath(path).parts for path in glob.glob(os.path.join(*pattern), root_dir=root, recursive=True)}
    paths = [os.path.join(root, *path) for path in sorted(found) if named_hidden or not any(map(is_ignored, path))]
    if "**" in pattern:
        # Such a pattern has already descended, and its folders would give their files a second time.
        paths = [path for path in paths if not os.path.isdir(path)]
    if not paths:
        raise ShardwellError(f"no file matched {name} (the working folder is {os.getcwd()}). Check the pattern.")
    return Match(root, paths)


def walk(folder: str, is_leaf: Callable[[str], bool], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Files in sorted order. A folder for which `is_leaf` holds comes as one path."""
    if not os.path.isdir(folder) or is_leaf(folder):
        yield folder
    elif (real := os.path.realpath(folder)) not in above:
        with reading(folder):
            names = sorted(os.listdir(folder))
        for name in names:
            if not is_ignored(name):
                yield from walk(os.path.join(folder, name), is_leaf, (*above, real))
