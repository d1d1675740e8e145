"""Making and stepping envs. Its public part is the protocol of a simulator that steps tensors."""

from gambol.envs.tensor_env import TensorEnv, TensorStep

__all__ = ["TensorEnv", "TensorStep"]
