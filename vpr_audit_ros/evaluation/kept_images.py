"""The images of a run's candidates, kept on disk until the report is written."""

import contextlib
import io
import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from vpr_audit_ros.images.codec import Picture, keyframe_picture
from vpr_audit_ros.storage.cache import Cache
from vpr_audit_ros.storage.database import open_database

_LARGEST_SIDE = 640
"""A thumbnail's longer side in a report with few images, in pixels."""
_SMALLEST_SIDE = 128
"""The same in a report with very many."""
_PIXEL_BUDGET = 8e8
"""The sum of the thumbnails' squared sides. It makes a page of about 100 MB, which a browser opens in seconds."""
_BATCH_SIZE = 64
"""How many full images are held in memory at once."""


class KeptImages:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._db = open_database(None, "CREATE TABLE images (digest TEXT PRIMARY KEY, data BLOB, format TEXT)", {})

    def keep(self, image: Picture) -> str:
        """Gives its digest. Nothing is decoded yet, so a live run loses no time."""
        with self._db as db:
            db.execute("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", (image.digest, image.data, image.format))
        return image.digest

    def shrunk(self, digests: Sequence[str]) -> Iterator[bytes]:
        """As JPEG files, the smaller the more there are. One that cannot be read is empty."""
        side = min(max(round(math.sqrt(_PIXEL_BUDGET / max(len(digests), 1))), _SMALLEST_SIDE), _LARGEST_SIDE)

        def shrink(image: Picture) -> bytes:
            return self._cache(("thumbnail", side, image.digest), lambda: _shrink(image, side))

        images = map(self._read, digests)
        with ThreadPoolExecutor(4) as pool:
            while block := list(itertools.islice(images, _BATCH_SIZE)):
                yield from pool.map(shrink, block)

    def _read(self, digest: str) -> Picture:
        return Picture(*self._db.execute("SELECT data, format FROM images WHERE digest = ?", (digest,)).fetchone())


def _shrink(image: Picture, side: int) -> bytes:
    buffer = io.BytesIO()
    with contextlib.suppress(Exception):  # the verdict says what is wrong with it
        opened = Image.open(io.BytesIO(keyframe_picture(image).data))
        opened.thumbnail((side, side), Image.Resampling.BILINEAR, reducing_gap=1.0)
        opened.save(buffer, "JPEG", quality=60, optimize=True)
    return buffer.getvalue()
