# A first try, like the one that `offloader init --no-hold` starts.
# It only copies, and leaves no subscription on the broker, so only retention
# stops the broker from deleting a ledger before a run has copied it.
topics: ["public/default/*"]
older_than: 0s
hold: false
