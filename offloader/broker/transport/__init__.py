"""What both ports stand on: TLS, HTTP exchanges, and the policy for retries."""
