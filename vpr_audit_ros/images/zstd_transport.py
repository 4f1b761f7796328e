"""image_transport's `zstd`: a raw image's layout, and then its compressed bytes."""

import struct
import sys
import zlib

from vpr_audit_ros.errors import ImageError
from vpr_audit_ros.images.raw import RawImage, check_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LAYOUT = struct.Struct("<II?II")
_MOST_BYTES_A_PIXEL = 8
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


def unpack(data: bytes) -> RawImage:
    try:
        height, width, big_endian, step, name_length = _LAYOUT.unpack_from(data)
        check_size(width, height)
        start = _LAYOUT.size + name_length
        encoding, packed = data[_LAYOUT.size : start].decode(), data[start:]
        # In spite of its name, the transport's earlier releases compress with gzip.
        unpacker = zstd.ZstdDecompressor() if packed.startswith(ZSTD_MAGIC) else zlib.decompressobj(_ZLIB_OR_GZIP)
        pixels = unpacker.decompress(packed, _MOST_BYTES_A_PIXEL * (width + 64) * height)
    except (struct.error, UnicodeError, zlib.error, zstd.ZstdError) as error:
        raise ImageError(f"the zstd image is damaged: {error}") from None
    return RawImage(encoding, width, height, step, pixels, big_endian)
