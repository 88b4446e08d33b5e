"""The front end for Pulsar's admin API and HTTP lookups. `endpoints` lists the calls it changes."""
