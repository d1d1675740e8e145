"""A cache of things seen moving: mining them from video, and pasting them into other scenes."""

from gambol.objects.cache import Drawn, ObjectCache
from gambol.objects.gliding import Distractors, paste_clip
from gambol.objects.mining import mine
from gambol.objects.pairs import PastedPair, paste_pair
from gambol.objects.wrapper import PasteObjects

__all__ = ["Distractors", "Drawn", "ObjectCache", "PasteObjects", "PastedPair", "mine", "paste_clip", "paste_pair"]
