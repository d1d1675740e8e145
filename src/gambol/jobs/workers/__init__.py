"""Training with workers: what one does, and the learner's side of it, in step or not."""
