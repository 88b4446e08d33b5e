"""`offloader completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from offloader.cli.options import examples

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command(
    epilog=examples(
        'eval "$(offloader completion bash)"',
        "offloader completion fish > ~/.config/fish/completions/offloader.fish",
    )
)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands."""
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "offloader", "_OFFLOADER_COMPLETE").source())
