"""The memory that all connections together may take."""


class Budget:
    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0

    @property
    def free(self) -> int:
        return self.size - self.used


class Share:
    """What one connection has of a budget, until its request has been answered."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._size = 0

    def resize(self, size: int) -> None:
        self.budget.used += size - self._size
        self._size = size
