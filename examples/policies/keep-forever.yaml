# Everything that no narrower policy covers, kept for good.
topics: ["*/*/*"]
exclude: ["pulsar/*/*", "public/functions/*"]
older_than: 1h
