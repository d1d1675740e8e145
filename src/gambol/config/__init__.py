"""Options, from flags, files and keywords. Nothing here imports torch."""
