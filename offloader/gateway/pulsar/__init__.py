"""The front end for Pulsar's binary protocol. Start at `relay`.

Each client connection is relayed to a broker. Only consumers' commands and lookups are taken out of
the stream: `subscribing` and `consumer` handle the first, and `lookups` the second.
"""
