"""`shardwell shard`."""

import sys
from typing import Annotated

import typer

from shardwell.cli import options
from shardwell.cli.printing import counted, say, spread
from shardwell.formats.manifest import load_finished
from shardwell.storage.listing import local_path
from shardwell.units import format_bytes

_INTERRUPTED = 130


def shard(
    sources: options.Sources,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="A new or empty folder.")],
    shards: Annotated[int | None, typer.Option(help="How many files. [default: about 256 MB each]")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same order.")] = 0,
    shuffle: Annotated[bool, typer.Option(help="Shuffle all rows, or keep their order.")] = True,
    output_format: Annotated[str, typer.Option("--format", metavar="NAME", help="The shards' format.")] = "parquet",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what Shardwell wrote in OUT.")] = False,
    input_format: options.InputFormat = None,
    columns: options.Columns = None,
    types: options.Types = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    work_dir: options.WorkDir = None,
    progress: options.Progress = None,
) -> None:
    """Shuffle all rows and write them as equal shards."""
    dataset = options.open_dataset(sources, input_format, columns, types)
    if shuffle:
        dataset = dataset.shuffle(seed)
    try:
        dataset.write(
            output,
            shards,
            output_format,
            overwrite,
            workers=workers,
            memory=memory,
            work_dir=work_dir,
            progress=progress,
        )
    except KeyboardInterrupt:
        print("Stopped. The same command again continues the job.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    manifest = load_finished(local_path(output))
    size = format_bytes(sum(each.bytes for each in manifest.shards))
    say(
        f"{output}: {counted(manifest.rows, 'row')} in {counted(len(manifest.shards), 'shard')} "
        f"of {spread([each.rows for each in manifest.shards])}, {size}, {manifest.summary['seconds']:.1f} s"
    )
