"""`shardwell shard`."""

import sys
from typing import Annotated, Literal

import typer

from shardwell.cli import code, options
from shardwell.cli.printing import say
from shardwell.cli.reading import reads_dataset
from shardwell.dataset import Dataset
from shardwell.formats.manifest import load_finished
from shardwell.jobs.progress import is_shown
from shardwell.jobs.summary import summary_lines
from shardwell.storage.listing import local_path

_INTERRUPTED = 130


@reads_dataset
def shard(
    dataset: Dataset,
    output: Annotated[str, typer.Option("--output", "-o", metavar="OUT", help="A new or empty folder.")],
    shards: Annotated[int | None, typer.Option(help="How many files. [default: about 256 MB each]")] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same order.")] = 0,
    shuffle: Annotated[bool, typer.Option(help="Shuffle all rows, or keep their order.")] = True,
    output_format: Annotated[str, typer.Option("--format", metavar="NAME", help="The shards' format.")] = "parquet",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what Shardwell wrote in OUT.")] = False,
    resume: Annotated[
        Literal["auto", "force"], typer.Option(help="force keeps finished work although the code changed.")
    ] = "auto",
    functions: Annotated[
        list[str] | None, typer.Option("--map", metavar="FILE.py:NAME", help="Call this function or class on each row.")
    ] = None,
    on_error: Literal["raise", "skip"] = "raise",
    max_errors: int | None = None,
    drop: Annotated[str | None, typer.Option(metavar="A,B", help="Leave these columns out, after --map.")] = None,
    workers: options.Workers = None,
    memory: options.Memory = None,
    work_dir: options.WorkDir = None,
    progress: options.Progress = None,
) -> None:
    """Shuffle all rows and write them as equal shards."""
    if shuffle:
        dataset = dataset.shuffle(seed)
    for function in functions or ():
        dataset = dataset.map(code.load(function), on_error=on_error, max_errors=max_errors)
    if drop:
        dataset = dataset.drop(*drop.split(","))
    try:
        dataset.write(
            output,
            shards,
            output_format,
            overwrite,
            resume=resume,
            workers=workers,
            memory=memory,
            work_dir=work_dir,
            progress=progress,
        )
    except KeyboardInterrupt:
        print("Stopped. The same command again continues the job.", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    if not is_shown(progress):  # Otherwise the job has shown it.
        for line in summary_lines(load_finished(local_path(output)), output):
            say(line)
