from gambol.runs import loop


def crossed(interval: int, before: int, now: int) -> bool:
    return loop.crossed(interval, before=before, now=now)
