"""Several gateways on one host, which share its ports so as to use as many cores."""
