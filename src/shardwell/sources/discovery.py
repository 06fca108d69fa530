"""Decides which files a list of names stands for, and in which format each is."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shardwell.arguments import quoted
from shardwell.errors import ShardwellError
from shardwell.formats import registry
from shardwell.formats.base import Format, Layout
from shardwell.formats.manifest import is_output_folder, load_finished
from shardwell.storage import listing
from shardwell.storage.files import File
from shardwell.terminal import printable

_log = logging.getLogger("shardwell")
# What lies beside data without being data. Any other file that is passed over gets a warning.
_PAPERWORK = ("readme", "license", "licence", "notice", "dataset_info.json", "state.json", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Found:
    file: File
    format: Format
    layout: Layout | None = None
    """Known without opening the file where a manifest lists it."""
    is_shuffled: bool = False


@dataclass(frozen=True)
class Discovery:
    files: list[Found]
    roots: list[str]
    reaches: list[listing.Reach]
    written: bool
    """Whether the names were exactly one written dataset."""
    shuffled: bool
    """Whether that was written after a shuffle."""


def discover(names: Sequence[str], forced: Format | None) -> Discovery:
    matches = [listing.match(name) for name in names]
    files: list[Found] = []
    for name, match in zip(names, matches, strict=True):
        passed_over: list[str] = []
        found = [each for path in match.paths for each in _expand(path, forced, passed_over)]
        if not found:
            raise ShardwellError(_nothing_found(name, passed_over))
        if strays := [path for path in passed_over if not os.path.basename(path).lower().startswith(_PAPERWORK)]:
            _log.warning(printable(f"Not read, as they are in no known format: {quoted(strays)}."))
        files += found
    paths = [path for match in matches for path in match.paths]
    reaches = [match.reach for match in matches if match.reach]
    written = len(paths) == 1 and is_output_folder(paths[0])
    return Discovery(
        _without_blanks(files), [match.root for match in matches], reaches, written, written and files[0].is_shuffled
    )


def _expand(top: str, forced: Format | None, passed_over: list[str]) -> Iterator[Found]:
    for path in listing.walk(top, is_leaf=is_output_folder):
        if os.path.isdir(path):
            manifest = load_finished(path)
            written_as = registry.named(manifest.format)
            for shard in manifest.shards:
                yield Found(shard.open(path), written_as, Layout(manifest.schema, shard.pieces), manifest.is_shuffled)
            continue
        file = File.at(path)
        is_paperwork = path != top and os.path.basename(path).lower().startswith(_PAPERWORK)
        if file_format := (registry.detect(file) if is_paperwork else forced or registry.detect(file)):
            yield Found(file, file_format)
        else:
            passed_over.append(path)


def _without_blanks(files: list[Found]) -> list[Found]:
    """Hive and Spark leave files of no bytes for empty partitions, but so does a failed copy."""
    blank = [each.file.path for each in files if not each.file.size and not each.layout]
    if len(blank) == len(files):
        raise ShardwellError(f"{quoted(blank)}: 0 bytes, so there is not even a schema. Name files that hold data.")
    if blank:
        _log.warning(printable(f"Read as no rows, as they have 0 bytes: {quoted(blank)}."))
    return [each for each in files if each.file.size or each.layout]


def _nothing_found(name: str, passed_over: list[str]) -> str:
    if not passed_over:
        return f"no file matched {name}: it is empty, or holds only names that begin with _ or a dot."
    titles = ", ".join(each.title for each in registry.FORMATS.values())
    return (
        f"no data file matched {name}: {quoted(passed_over)} "
        f"{'is' if len(passed_over) == 1 else 'are'} in none of the formats that Shardwell reads ({titles}).\n"
        "Convert the data, or name its format with format=."
    )
