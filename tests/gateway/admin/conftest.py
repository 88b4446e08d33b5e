from tests.gateway.admin.administering import admins, compare  # noqa: F401 (fixtures)
