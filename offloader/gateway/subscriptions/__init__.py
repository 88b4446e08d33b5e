"""Subscriptions, whatever protocol their consumers speak.

A front end implements `Consumer`, finds its `Subscription` in the registry, and joins it. It then
gives permits, acknowledgements and the broker's entries to the subscription's `Session`. That
loads the pages which its dispatcher wants, while its `Ownership` keeps the cursor in the bucket.
"""
