"""Which certificates are good enough, for every server that the settings can name."""

import ssl


def without_strict_checks(context: ssl.SSLContext) -> ssl.SSLContext:
    """Check the chain, the dates and the host as Python 3.12 and Pulsar's own clients do.

    Python 3.13 also demands extensions, such as keyUsage, that an authority made by Pulsar's
    guide does not have.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
