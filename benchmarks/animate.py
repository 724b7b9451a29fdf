"""Makes the README's animation from a demo's video: animate.py out/demo/episode.mp4 fold.webp"""

import itertools
import sys
from pathlib import Path

import av

_FRAME_STRIDE, _FRAME_MS, _LAST_FRAME_MS = 3, 100, 1500


def write_animation(video_path: Path, animation_path: Path) -> None:
    with av.open(video_path) as video:
        frames = [frame.to_image(width=624, height=420) for frame in video.decode(video=0)]
    first, *rest = frames[::-_FRAME_STRIDE][::-1]
    durations_ms = [*itertools.repeat(_FRAME_MS, len(rest)), _LAST_FRAME_MS]
    first.save(animation_path, save_all=True, append_images=rest, duration=durations_ms, quality=50)


if __name__ == "__main__":
    write_animation(*map(Path, sys.argv[1:]))
