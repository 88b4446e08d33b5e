"""Settings from the environment: `store.url` is OFFLOADER_STORE__URL."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import get_args

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from offloader.config.model import Config
from offloader.config.validation import nearest, section_of, walk
from offloader.config.yaml_files import YamlDocument
from offloader.errors import UsageError

PREFIX = "OFFLOADER_"
CONFIG_VARIABLE = "OFFLOADER_CONFIG"

# Kubernetes gives every pod these for each service, here one named offloader or offloader-*.
_SERVICE_LINK = re.compile(
    r"OFFLOADER(_[A-Z0-9]+)*_"
    r"(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT_[0-9]+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://)"
)


def variable_for(path: Sequence[str]) -> str:
    return PREFIX + "__".join(path).upper()


def is_secret(field: FieldInfo) -> bool:
    return SecretStr in get_args(field.annotation)


def apply_environment(document: YamlDocument, environment: Mapping[str, str]) -> None:
    """Lay the variables over the file's values."""
    settings = {
        variable_for(path): (path, field) for path, field in walk(Config) if not section_of(field)
    }
    for name, text in sorted(environment.items()):
        if not _is_ours(name, text):
            continue
        if name not in settings:
            known = [variable.removeprefix(PREFIX) for variable in (*settings, CONFIG_VARIABLE)]
            close = nearest(name.removeprefix(PREFIX), known)
            advice = f"Did you mean {PREFIX}{close}?" if close else "Unset it."
            raise UsageError(f"The environment variable {name} is not a setting. {advice}")
        path, field = settings[name]
        text = text.strip()
        if text and _is_path(field) and not text.startswith("~"):
            text = str(Path(text).absolute())
        _set(document, path, text, name)


def _is_ours(name: str, text: str) -> bool:
    return (
        name.startswith(PREFIX)
        and name != CONFIG_VARIABLE
        and not name.startswith(f"{PREFIX}TEST_")
        and not _SERVICE_LINK.match(f"{name}={text}")
    )


def _is_path(field: FieldInfo) -> bool:
    inner = [kind for option in get_args(field.annotation) for kind in get_args(option)]
    return Path in (field.annotation, *inner)


def _set(document: YamlDocument, path: tuple[str, ...], text: str, variable: str) -> None:
    values = document.values
    for section in path[:-1]:
        values[section] = values.get(section) or {}
        values = values[section]
        if not isinstance(values, dict):
            return  # Validation reports the file's mistake.
    values[path[-1]] = text
    document.origins[path] = variable
