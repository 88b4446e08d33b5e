"""The JSON Schemas are current, and agree with the examples."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from offloader.config import load_config
from offloader.config.starter import starter_config, starter_policy
from offloader.policy.files import load_policy
from schemas.generate import ROOT, generated


def validator(name):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_schemas_and_the_reference_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text("utf-8") != text]
    assert not stale, "Run `python -m schemas.generate`."


def test_the_schemas_accept_what_is_shipped():
    validator("offloader").validate(yaml.safe_load(starter_config(store_url="s3://abc")))
    for text in [
        starter_policy(),
        *(file.read_text() for file in (ROOT / "examples/policies").iterdir()),
    ]:
        validator("policy").validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("policy", "{topics: [a]}"),
        ("policy", "{topics: [a], older_than: 60}"),
        ("policy", "{topics: [a], older_than: 1h, expire: 1d}"),
        ("policy", "{topics: [a], older_than: 1h, storage_class: GLACIER}"),
        ("offloader", "{pulsar: {token: abc}}"),
    ],
)
def test_the_schemas_flag_mistakes(name, text):
    assert not validator(name).is_valid(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("page", "load"), [("configuration.md", load_config), ("policies.md", load_policy)]
)
def test_the_examples_in_the_docs_load(tmp_path, page, load):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    for block in blocks:
        (tmp_path / "example.yaml").write_text(block, "utf-8")
        assert load(tmp_path / "example.yaml").model_fields_set >= set(yaml.safe_load(block))
