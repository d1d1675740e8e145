"""Sampling clips from the cache beside seeking in the video, and peak memory as the data grows.

Give it videos. Clips are 8 frames of 64×64. Run it on a quiet machine.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
from harness import save

from gambol.episodes import open_episodes

LENGTH = 8
SIDE = 64
BATCH_SIZE = 32
BATCHES = 200
SEEKS = 50
BUILD_AND_SAMPLE = f"""
import sys, numpy
from gambol.episodes import open_episodes
clips = open_episodes(sys.argv[1], size={SIDE}).clips({LENGTH}, quiet=True)
generator = numpy.random.default_rng(0)
for _ in range(500):
    clips.sample({BATCH_SIZE}, generator)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])  # getrusage would count the parent's peak
"""


def frames_per_second(video: Path) -> dict[str, int]:
    """Time random clips from the cache, and the same from seeking in the video."""
    clips = open_episodes(video, size=SIDE).clips(LENGTH, quiet=True)
    generator = np.random.default_rng(0)
    start = time.perf_counter()
    for _ in range(BATCHES):
        clips.sample(BATCH_SIZE, generator)
    cached = BATCHES * BATCH_SIZE * LENGTH / (time.perf_counter() - start)
    with av.open(video) as container:  # kept open, and resized by FFmpeg, to be fair to it
        stream = container.streams.video[0]
        start = time.perf_counter()
        for first in generator.integers(len(clips), size=SEEKS).tolist():
            seconds = first / stream.average_rate
            container.seek(int(seconds / stream.time_base), stream=stream)
            wanted = (frame for frame in container.decode(stream) if frame.time > seconds - 0.5 / stream.average_rate)
            np.stack([frame.to_ndarray(width=SIDE, height=SIDE, format="rgb24") for frame in islice(wanted, LENGTH)])
    seeking = SEEKS * LENGTH / (time.perf_counter() - start)
    return {"cache": round(cached), "seeking": round(seeking), "ratio": round(cached / seeking)}


def peak_megabytes(video: Path, copies: int) -> int:
    """Measure a process that caches and samples a folder of this many copies of the video."""
    with tempfile.TemporaryDirectory() as folder:
        for number in range(copies):
            shutil.copy(video, Path(folder, f"{number}{video.suffix}"))
        with subprocess.Popen([sys.executable, "-c", BUILD_AND_SAMPLE, folder], stdout=subprocess.PIPE) as process:
            return round(int(process.stdout.read()) / 1024)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", nargs="+", type=Path)
    videos = parser.parse_args().videos
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GAMBOL_CACHE_DIR"] = cache
        results = {video.name: frames_per_second(video) for video in videos}
        results["peak MB"] = {f"{copies} copies": peak_megabytes(videos[0], copies) for copies in (2, 20)}
    print(*results.items(), sep="\n")
    save("clips", results)
