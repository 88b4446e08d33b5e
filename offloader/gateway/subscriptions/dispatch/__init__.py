"""Who is sent which entry and when, for each type of subscription. No I/O."""
