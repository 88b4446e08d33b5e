from tests.gateway.admin.administering import admins, compare, name  # noqa: F401 (fixtures)
