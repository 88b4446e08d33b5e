"""`offloader schema`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from offloader.cli.options import TOPIC, examples, json_option, pass_config
from offloader.cli.output.terminal import print_json, print_table, say
from offloader.cli.reading import reading_from
from offloader.topics import Topic

if TYPE_CHECKING:
    from offloader.config import Config

Version = dict[str, Any]


@click.command(
    epilog=examples("offloader schema acme/shop/orders", "offloader schema orders --json")
)
@click.argument("topic", type=TOPIC)
@click.option("--cold-only", is_flag=True, help="Read the bucket alone, with no broker.")
@click.option("--generation", type=int, help="An earlier generation, as `ls` numbers them.")
@json_option
@pass_config
def schema(
    config: "Config", topic: Topic, cold_only: bool, generation: int | None, as_json: bool
) -> None:
    """Show a topic's schema versions, and the columns that they give.

    With --json, each version comes with its definition.
    """
    from offloader.decoding import SchemaRegistry
    from offloader.decoding.description import describe
    from offloader.reading.tiers import find_sources

    with reading_from(config, cold_only=cold_only) as tiers:
        sources = find_sources(tiers, topic, generation)
        described = describe(SchemaRegistry(tiers, sources))
    if as_json:
        print_json({"topic": topic.base, "generation": sources[0].generation, **described})
    elif described["versions"]:
        headers = ["Version", "Type", "Kept in", "Fields"]
        print_table(headers, _rows(described["versions"]), right=["Version"])
        say()
        print_table(["Column", "Type"], [list(each.values()) for each in described["columns"]])
    else:
        where = " in the bucket" if cold_only else ""
        say(f"{topic.base} has no schema{where}. Its payloads are the binary column `value`.")


def _rows(versions: list[Version]) -> Iterator[list[str]]:
    for previous, version in zip([None, *versions], versions, strict=False):
        elsewhere = "nowhere" if version["type"] == "lost" else "broker"
        kept_in = "bucket" if version["in_bucket"] else elsewhere
        kept_in += ", superseded" if version["superseded"] else ""
        fields = version["error"] or _changes(previous, version)
        yield [str(version["version"]), version["type"], kept_in, fields]


def _changes(previous: Version | None, version: Version) -> str:
    now = {field["name"]: field["type"] for field in version["fields"]}
    if previous is None:
        return ", ".join(now)
    before = {field["name"]: field["type"] for field in previous["fields"]}
    changes = {
        "adds": [name for name in now if name not in before],
        "drops": [name for name in before if name not in now],
        "retypes": [name for name in now if before.get(name, now[name]) != now[name]],
    }
    told = [f"{verb} {', '.join(names)}" for verb, names in changes.items() if names]
    return "; ".join(told) or "the same"
