"""`offloader read`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from offloader.cli.options import BOUND, examples, generation_option, json_option, pass_config
from offloader.cli.output.destination import FILE, choose_format, output_option
from offloader.errors import UsageError
from offloader.reading.bounds import Bound, GenerationChoice

if TYPE_CHECKING:
    from offloader.config import Config


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Those that `read` and `sql` share."""
    options = [
        click.option("--raw", is_flag=True, help="Decode nothing: value is the payload's bytes."),
        click.option(
            "--on-error",
            type=click.Choice(["raise", "raw"], case_sensitive=False),
            default="raise",
            help="Stop at a message that does not decode (the default), or give its bytes.",
        ),
        click.option("--cold-only", is_flag=True, help="Read the bucket alone, with no broker."),
        click.option("--skip-gaps", is_flag=True, help="Read on past messages that were lost."),
        click.option(
            "--skip-unreadable",
            is_flag=True,
            help="Leave out entries that cannot be split into messages, with a warning.",
        ),
        generation_option,
        click.option(
            "--private-key",
            "private_keys",
            type=click.Path(path_type=Path),
            multiple=True,
            help="A PEM file that opens encrypted messages. Repeatable.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command(
    epilog=examples(
        "offloader read acme/shop/orders",
        "offloader read orders --from '2h ago' --follow",
        "offloader read orders --from 12:0:2:-1 --limit 10",
        "offloader read 'acme/shop/*' --checkpoint shop.checkpoint",
        "offloader read orders -o orders.parquet",
    )
)
@click.argument("topics", nargs=-1, required=True)
@click.option(
    "--from",
    "start",
    type=BOUND,
    default="earliest",
    help="earliest, latest, a message id or a time. Inclusive.",
)
@click.option(
    "--to", "end", type=BOUND, help="Likewise. A message id is included, and a time is not."
)
@click.option("-n", "--limit", type=click.IntRange(min=0), help="Stop after this many messages.")
@click.option("-f", "--follow", is_flag=True, help="Wait for new messages, partitions and topics.")
@click.option("--key", "keys", multiple=True, help="Only messages with this key. Repeatable.")
@click.option("--key-hash-range", metavar="FIRST-LAST", help="Only these Key_Shared hashes.")
@click.option("--checkpoint", type=FILE, help="Go on from this file, and keep it up to date.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["json", "csv", "exact-csv", "parquet"], case_sensitive=False),
    help="Default: JSON lines, or what the output file's name says.",
)
@output_option
@click.option("--columns", metavar="A,B", help="Only these, for CSV and Parquet.")
@reading_options
@json_option
@pass_config
def read(
    config: "Config",
    topics: tuple[str, ...],
    start: Bound,
    end: Bound | None,
    limit: int | None,
    follow: bool,
    keys: tuple[str, ...],
    key_hash_range: str | None,
    checkpoint: Path | None,
    form: str | None,
    output: Path | None,
    columns: str | None,
    raw: bool,
    on_error: str,
    cold_only: bool,
    skip_gaps: bool,
    skip_unreadable: bool,
    private_keys: tuple[Path, ...],
    generation: GenerationChoice,
    as_json: bool,
) -> None:
    """Print the whole history of topics, cold and then hot, decoded."""
    from offloader.cli.output.export import Export, own_checkpoint
    from offloader.cli.reading import reading_from
    from offloader.reading.read_request import Request
    from offloader.tables.projection import Decoding
    from offloader.tables.scan import Scan

    if follow and output and end is None and limit is None:
        raise UsageError("--output appears when the read ends, and --follow has no end. Use >>.")
    names = None if columns is None else [name.strip() for name in columns.split(",")]
    form = choose_format(form, output, as_json, "json")
    export = Export(form, names, Decoding(raw, on_error), output, checkpoint)
    skipping = {"skip_gaps": skip_gaps, "skip_unreadable": skip_unreadable}
    request = Request.of(topics, start, end, keys or None, key_hash_range, generation, **skipping)
    with (
        own_checkpoint(checkpoint) as resumed,
        reading_from(config, cold_only=cold_only, private_keys=private_keys) as tiers,
    ):
        export.run(tiers, Scan(tiers, request, checkpoint=resumed, follow=follow), limit)
