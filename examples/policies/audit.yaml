# Quiet topics that matter. Sealing gets their messages into the bucket although
# the ledgers never fill, and the broker keeps its own copy for a further day.
topics: ["acme/audit/*"]
older_than: 0s
seal_after: 6h
release_after: 1d
