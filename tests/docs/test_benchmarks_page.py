"""`make bench ARGS=--update-docs` can write each section into the benchmarks page."""

import pytest

from benchmarks.__main__ import PAGE, SECTIONS
from benchmarks.report import Results, Row


@pytest.mark.parametrize("section", SECTIONS)
def test_a_section_is_written_between_its_marks_without_its_targets(tmp_path, section):
    page = tmp_path / PAGE.name
    page.write_text(PAGE.read_text())
    results = Results(tmp_path, "A machine.\n")
    results.add(section, Row("Reading", "2/s", "broker: 1/s", "2.00", "≥ 1", met=True))

    results.update(page)

    assert (
        f"<!-- bench:{section} -->\n"
        "| What | Measured | Against | Ratio |\n"
        "|---|---|---|--:|\n"
        "| Reading | 2/s | broker: 1/s | 2.00 |\n"
        "<!-- /bench -->\n"
    ) in page.read_text()
    assert page.read_text().count("<!-- /bench -->") == len(SECTIONS) + 1
