"""The folder of policies.

A policy that is passed over leaves its topics to a broader one, which may delete sooner. So a file
that could have been meant as a policy either loads or is an error.
"""

import re
from pathlib import Path

from offloader.config.loading import YAML_SUFFIXES
from offloader.config.validation import nearest, validate
from offloader.config.yaml_files import YamlDocument, parse_document, read_yaml
from offloader.errors import UsageError
from offloader.policy.model import Policy, Rules

# Hidden names include the ..data link and dated folder behind a Kubernetes ConfigMap's files.
_NEVER_A_POLICY = re.compile(
    r"\..*|readme(\.txt|\.rst)?|license(\.txt)?|(?!.*\.ya?ml\.).*\.md|lost\+found"
    r"|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_BACKUP = re.compile(r"#?(.+?)(~|#|\.(bak|orig|old|swp|save|rpm\w+|dpkg-\w+))", re.IGNORECASE)
_HINTS = {"name": "A policy takes its name from its file."} | dict.fromkeys(
    ("pulsar", "store"), "It belongs in the configuration, and this file is read as a policy."
)


def load_policies(folder: Path) -> list[Policy]:
    """Every policy, disabled ones too, in order of name."""
    return [load_policy(path) for path in policy_files(folder)]


def load_policy(path: Path) -> Policy:
    return policy_from(parse_document(read_yaml(path)), path.stem)


def load_if_valid(path: Path) -> Policy | None:
    """For a file that is about to be fixed or removed."""
    try:
        return load_policy(path)
    except UsageError:
        return None


def policy_from(document: YamlDocument, name: str) -> Policy:
    if not document.values:
        raise UsageError(
            f"{document.name} is empty. Give it topics and older_than or size_over, or remove it."
        )
    return Policy.model_construct(name=name, **dict(validate(Rules, document, Path(), _HINTS)))


def policy_files(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir(), key=lambda path: (path.stem.casefold(), path.name))
    except FileNotFoundError as error:
        raise UsageError(
            f"There is no folder of policies at {folder}. Add a policy with "
            "`offloader policy set`, or correct `policies` in the configuration."
        ) from error
    except OSError as error:
        raise UsageError(f"Cannot read the policies in {folder}: {error.strerror}.") from error
    names = {path.name for path in entries}
    files: dict[str, Path] = {}
    for path in entries:
        if _NEVER_A_POLICY.fullmatch(path.name) or original_of(path.name) in names:
            continue
        _check_is_policy(path)
        if (twin := files.setdefault(path.stem.casefold(), path)) != path:
            raise UsageError(f"{twin} and {path.name} are both the policy {path.stem}. Keep one.")
    return list(files.values())


def find_policy(folder: Path, name: str) -> Path | None:
    """The file of the policy `name`, which may be in any case and end in .yaml."""
    wanted = name.casefold()
    files = policy_files(folder)
    exact = [path for path in files if path.stem.casefold() == wanted]
    same_stem = [path for path in files if path.stem.casefold() == without_suffix(wanted)]
    return next(iter(exact + same_stem), None)


def require_policy(folder: Path, name: str) -> Path:
    if path := find_policy(folder, name):
        return path
    close = nearest(name, [path.stem for path in policy_files(folder)])
    advice = f"Did you mean {close}?" if close else "See `offloader policy list`."
    raise UsageError(f"There is no policy {name!r} in {folder}. {advice}")


def original_of(file_name: str) -> str | None:
    """The name of the file that this is an editor's or package manager's backup of, if any."""
    backup = _BACKUP.fullmatch(file_name)
    return backup[1] if backup else None


def without_suffix(name: str) -> str:
    return re.sub(r"\.ya?ml\Z", "", name, flags=re.IGNORECASE)


def _check_is_policy(path: Path) -> None:
    try:
        is_folder, is_file = path.is_dir(), path.is_file()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    if is_folder:
        raise UsageError(
            f"{path} is a folder, and policies in it would not be read. "
            f"Move them up into {path.parent}, or move the folder out."
        )
    if path.suffix.lower() not in YAML_SUFFIXES:
        raise UsageError(
            f"{path} would not be read as a policy. "
            "Make its name end in .yaml, or move it out of the folder."
        )
    if not is_file:
        raise UsageError(f"{path} is a broken link, or not a regular file. Fix or remove it.")
