"""Placing work on Ray and on `torch.distributed`. Nothing here knows what the work is."""
