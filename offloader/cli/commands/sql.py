"""`offloader sql`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import examples, json_option, pass_config
from offloader.cli.output.destination import choose_format, opened, output_option
from offloader.cli.reading import reading_from, reading_options
from offloader.errors import UsageError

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
    from offloader.cli.output.text.json_values import LONGEST_PRINTED_MICROS
    from offloader.tables.projection import Decoding
    from offloader.tables.sql import run_query

    form = choose_format(form, output, as_json, "table")
    query, decoding = _read_query(query), Decoding(raw, on_error)
    with (
        reading_from(config, cold_only=cold_only, private_keys=private_keys) as tiers,
        opened(output) as file,
    ):
        result = run_query(
            tiers, query, decoding, longest_interval_micros=LONGEST_PRINTED_MICROS, **wanted
        )
        with writing(form, result.schema, file) as write:
            for batch in result:
                write(batch)


def _read_query(argument: str) -> str:
    data = sys.stdin.buffer.read() if argument == "-" else argument.encode(errors="surrogateescape")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("The query is not UTF-8 text. Save it as that.") from None
