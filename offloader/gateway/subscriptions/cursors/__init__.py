"""Where a cold backlog is kept, so that it outlives gateways and only one of them sends it."""
