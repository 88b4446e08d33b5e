from tests.gateway.comparing import history, name, site, twins  # noqa: F401 (fixtures)
