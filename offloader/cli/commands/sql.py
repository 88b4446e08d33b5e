"""`offloader sql`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import examples, json_option, pass_config
from offloader.cli.output.destination import choose_format, opened, output_option
from offloader.cli.reading import reading_from, reading_options

if TYPE_CHECKING:
    from offloader.config import Config


@click.command(
    epilog=examples(
        "offloader sql 'select status, count(*) from \"acme/shop/orders\" group by 1'",
        "offloader sql 'describe \"acme/shop/orders\"'",
        "offloader sql 'from \"acme/shop/*\"' --cold-only -o shop.parquet",
    )
)
@click.argument("query")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv", "exact-csv", "parquet"], case_sensitive=False),
    help="Default: a table, or what the output file's name says.",
)
@output_option
@reading_options
@json_option
@pass_config
def sql(
    config: "Config",
    query: str,
    form: str | None,
    output: Path | None,
    raw: bool,
    on_error: str,
    cold_only: bool,
    private_keys: tuple[Path, ...],
    as_json: bool,
    **wanted: Any,
) -> None:
    """Query topics as tables, cold and hot, with DuckDB.

    A topic or a pattern in double quotes is a table. A QUERY of - is read from stdin.
    """
    from offloader.cli.output.formats import writing
    from offloader.tables.projection import Decoding
    from offloader.tables.sql import run_query

    form = choose_format(form, output, as_json, "table")
    if query == "-":
        query = sys.stdin.read().removeprefix("\ufeff")
    with (
        reading_from(config, cold_only=cold_only, private_keys=private_keys) as tiers,
        opened(output) as file,
    ):
        result = run_query(tiers, query, Decoding(raw, on_error), **wanted)
        with writing(form, result.schema, file) as write:
            for batch in result:
                write(batch)
