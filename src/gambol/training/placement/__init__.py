"""Where a run collects its rollouts: in this process, in synchronous workers, or in asynchronous ones."""
