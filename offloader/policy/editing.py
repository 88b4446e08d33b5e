"""Creating, changing and removing policy files. What would not load is never written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from offloader.config.yaml_files import MAX_BYTES, YamlDocument, YamlText, parse_document, read_yaml
from offloader.errors import OffloaderError, UsageError
from offloader.files.atomic import replacing_file
from offloader.policy.files import (
    find_policy,
    load_if_valid,
    original_of,
    policy_from,
    require_policy,
    without_suffix,
)
from offloader.policy.model import Policy
from offloader.policy.rewriting import Value, rewrite, with_changes

_NEW_NAME = re.compile(r"\w([\w .+%@=-]{0,58}[\w+%])?")


@dataclass(frozen=True, slots=True)
class Saved:
    policy: Policy
    previous: Policy | None
    path: Path
    created: bool
    changed: bool


def set_policy(folder: Path, name: str, changes: Mapping[str, Value]) -> Saved:
    """Change the given keys of a policy, creating it if need be. Repeating this changes nothing."""
    existing = find_policy(folder, name) if folder.exists() else None
    if not existing and not changes.get("topics"):
        raise UsageError(f"There is no policy {name!r} yet, and a new one needs --topics.")
    path = existing or _new_path(folder, name)
    before = read_yaml(path) if existing else YamlText(str(path), "")
    old = parse_document(before)
    refusal = f"Policy {path.stem} was not saved"
    untouched = {at: origin for at, origin in old.origins.items() if at[0] not in changes}
    origins = {at: f"{refusal}: {origin}" for at, origin in untouched.items()}
    policy_from(YamlDocument(refusal, with_changes(old.values, changes), origins), path.stem)

    after = rewrite(before, changes)
    data = after.text.encode(after.encoding)
    if len(data) > MAX_BYTES:
        raise UsageError(f"{refusal}: the file would be too large to load.")
    new = parse_document(after)
    policy = policy_from(new, path.stem)
    previous = load_if_valid(path)
    changed = new.values != old.values
    if changed:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _replace(path, data)
        except OSError as error:
            raise OffloaderError(f"Cannot write {path}: {error.strerror}.") from error
    return Saved(policy, previous, path, created=not existing, changed=changed)


def remove_policy(folder: Path, name: str) -> Path:
    """Delete the policy's file or, if that is a link, only the link."""
    path = require_policy(folder, name)
    try:
        # An editor's backup is passed over only while its original is there.
        if stray := next(iter(sorted(_backups_of(path))), None):
            raise UsageError(f"Without {path.name}, {stray} would be a stray file. Move it first.")
        path.unlink()
    except OSError as error:
        raise OffloaderError(f"Cannot remove {path}: {error.strerror}.") from error
    return path


def _backups_of(path: Path) -> list[Path]:
    return [other for other in path.parent.iterdir() if original_of(other.name) == path.name]


def _new_path(folder: Path, name: str) -> Path:
    name = without_suffix(name)
    if not _NEW_NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a policy's name. Use up to 60 letters, digits, spaces and . - _, "
            "starting and ending with a letter or digit."
        )
    return folder / f"{name}.yaml"


def _replace(path: Path, data: bytes) -> None:
    if path.exists():
        # A rename would replace even a file that is marked read-only.
        path.open("r+b").close()
    with replacing_file(path, keep_owner=True) as file:
        file.write(data)
