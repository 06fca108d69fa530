"""Arguments and flags that several subcommands share."""

from typing import Annotated

import typer

from shardwell.dataset import Dataset, read
from shardwell.errors import ArgumentError

Sources = Annotated[list[str], typer.Argument(metavar="SRC...", help="Files, folders or globs.", show_default=False)]
InputFormat = Annotated[str | None, typer.Option(metavar="NAME", help="The input's format, where it is not detected.")]
Columns = Annotated[str | None, typer.Option(metavar="A,B", help="Read only these columns.")]
Types = Annotated[list[str] | None, typer.Option("--type", metavar="COLUMN=TYPE", help="Read a column as this type.")]
Workers = Annotated[int | None, typer.Option(help="Tasks at a time. [default: all cores]")]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="For all buffers, as in 512MB. [default: a quarter of what is free]")
]
WorkDir = Annotated[str | None, typer.Option(metavar="FOLDER", help="For scratch files. [default: inside OUT]")]
Progress = Annotated[bool | None, typer.Option("--progress/--no-progress", help="[default: on a terminal]")]


def open_dataset(sources: list[str], input_format: str | None, columns: str | None, types: list[str] | None) -> Dataset:
    schema = {}
    for pair in types or ():
        column, equals, name = pair.rpartition("=")
        if not equals:
            raise ArgumentError(f"--type takes a column and a type, as in amount=float32; got {pair!r}.")
        schema[column] = name
    return read(sources, format=input_format, columns=None if columns is None else columns.split(","), schema=schema)
