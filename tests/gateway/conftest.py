from tests.gateway.comparing import history, name, site, twins  # noqa: F401 (fixtures)
from tests.gateway.erased_history import erased  # noqa: F401 (a fixture)
from tests.support.secured_rig import secured  # noqa: F401 (a fixture)
