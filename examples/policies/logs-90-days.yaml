# Seldom read, and DELETED from the bucket after 90 days and a week's notice.
topics: ["acme/logs/*"]
older_than: 1h
storage_class: STANDARD_IA
expire_after: 90d
expire_grace: 7d
