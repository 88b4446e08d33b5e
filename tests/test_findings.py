"""The codes of findings are those that the reference lists."""

import re
from typing import get_args

from offloader.findings import Code
from tests.support.operating import ROOT


def codes_in(page, heading, column):
    section = (ROOT / "docs" / page).read_text().partition(f"{heading}\n")[2].partition("\n## ")[0]
    cells = [row.split("|")[column] for row in section.splitlines() if row.startswith("|")]
    return re.findall(r"`([a-z][a-z0-9-]*)`", " ".join(cells))


def test_the_reference_lists_each_code_once():
    assert sorted(codes_in("reference.md", "### Codes", 1)) == sorted(get_args(Code))


def test_the_table_of_symptoms_names_codes_that_exist():
    assert set() < set(codes_in("troubleshooting.md", "# Troubleshooting", 2)) < set(get_args(Code))
