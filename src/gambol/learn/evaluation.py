from gambol.actors.evaluation import EvaluationResult as Evaluation
from gambol.actors.play import success_rate

__all__ = ["Evaluation", "success_rate"]
