from gambol.training.objects import open_distractors

__all__ = ["open_distractors"]
