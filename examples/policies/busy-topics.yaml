# Topics that fill disks: offload by size as well as by age.
topics: ["acme/clickstream/*"]
exclude: ["*-DLQ", "*-RETRY"]
older_than: 15min
size_over: 10GiB
