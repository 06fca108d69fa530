"""The flags of a job."""

from typing import Annotated

import typer

Workers = Annotated[int | None, typer.Option(help="Tasks at a time. [default: all cores]")]
Memory = Annotated[
    str | None, typer.Option(metavar="SIZE", help="For all buffers, as in 512MB. [default: a quarter of what is free]")
]
WorkDir = Annotated[str | None, typer.Option(metavar="FOLDER", help="For scratch files. [default: inside OUT]")]
Progress = Annotated[bool | None, typer.Option("--progress/--no-progress", help="[default: on a terminal]")]
