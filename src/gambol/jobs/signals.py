from gambol.training.signals import signal_flags

__all__ = ["signal_flags"]
