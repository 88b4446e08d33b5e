"""`--no-servers` runs only the tests that need no server and no JVM.

No test is marked for it. Every server lives in `server_folder`, so a test that needs one has that
fixture somewhere beneath it.
"""

import pytest

from localstack import programs

_FIXTURES = {"server_folder", "spark"}


def pytest_addoption(parser):
    parser.addoption("--no-servers", action="store_true", help="only tests that need no server")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-servers"):
        config.hook.pytest_deselected(items=[item for item in items if _needs_a_server(item)])
        items[:] = [item for item in items if not _needs_a_server(item)]


@pytest.fixture(scope="session", autouse=True)
def servers_out_of_reach(pytestconfig):
    """For a test that starts a program of its own, which its fixtures do not show."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.getoption("--no-servers"):
            for name in ("installed", "java_home"):
                patch.setattr(programs, name, _skip)
        yield


def _needs_a_server(item):
    return not _FIXTURES.isdisjoint(item.fixturenames)


def _skip(*_):
    pytest.skip("needs a server")
