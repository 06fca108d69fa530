"""Turns what a user names (a file, a folder or a glob) into paths."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from shardwell.errors import ShardwellError
from shardwell.storage.files import reading

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Reach:
    """The subfolders of `root` into which a name descends."""

    root: str
    pattern: str = "*"

    def covers(self, folder: str) -> bool:
        real, root = Path(folder).resolve(), Path(self.root).resolve()
        below = real.relative_to(root).parts if real.is_relative_to(root) else ()
        return bool(below) and fnmatch.fnmatch(below[0], self.pattern) and not any(map(is_ignored, below))


@dataclass(frozen=True)
class Match:
    """What one name stands for. `root` is the deepest folder that the user spelled out."""

    root: str
    paths: list[str]
    reach: Reach | None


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
        return Match(path, [path], Reach(path)) if os.path.isdir(path) else Match(os.path.dirname(path), [path], None)
    if not _WILDCARD.search(name):
        raise ShardwellError(f"no file matched {name}: it does not exist (the working folder is {os.getcwd()}).")
    parts = PurePath(name).parts
    fixed: list[str] = []
    for part in parts[:-1]:
        if _WILDCARD.search(part) and not os.path.isdir(os.path.join(*fixed, part)):
            break
        fixed.append(part)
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
    return Match(root, paths, Reach(root, pattern[0]))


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
