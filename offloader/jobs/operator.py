"""Who is acting, for the records that deletions and acknowledgements leave."""

import getpass
import os
import socket


def operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
