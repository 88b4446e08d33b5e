"""The store on S3, or on any server that speaks its API."""
