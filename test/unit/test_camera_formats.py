"""The rarer encodings and transports, video on topics, and dim scenes."""

import gzip
import struct

import cv2
import numpy as np
import pytest
from helpers import STREET, drive, images_in
from recordings import video_packets

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import (
    Picture,
    RawImage,
    decode,
    decode_depth,
    decode_usable,
    encode_jpeg,
    keyframe_picture,
)
from vpr_audit_ros.images.zstd_transport import zstd
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.bag_writer import BagWriter, header, make
from vpr_audit_ros.sources.base import Inputs
from vpr_audit_ros.sources.opening import open_source
from vpr_audit_ros.types import SECOND, Frame

RGB = decode(STREET)
GREY = cv2.cvtColor(RGB, cv2.COLOR_RGB2GRAY)
PAN = [np.roll(drive()[0][1], 8 * n, 1) for n in range(12)]


def difference(image, expected):
    return np.abs(decode(image).astype(int) - expected).mean()


@pytest.mark.parametrize("padding", [0, 8])
@pytest.mark.parametrize("encoding", ["nv12", "nv21", "nv24"])
def test_planar_yuv(encoding, padding):
    height, width = GREY.shape
    planes = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
    chroma = np.dstack(planes[height:].reshape(2, height // 2, width // 2)[:: -1 if encoding == "nv21" else 1])
    chroma = chroma.repeat(2, 0).repeat(2, 1) if encoding == "nv24" else chroma
    rows = planes[:height], chroma.reshape(len(chroma), -1)
    data = b"".join(np.pad(each, ((0, 0), (0, padding * each.shape[1] // width))).tobytes() for each in rows)
    assert difference(RawImage(encoding, width, height, width + padding, data), RGB) < 3
    with pytest.raises(ImageError, match="are no"):
        decode(RawImage(encoding, width, height, width, data[: width * height]))


@pytest.mark.parametrize(
    ("encoding", "samples", "expected"),
    [
        ("8SC3", (RGB[..., ::-1].astype(int) - 128).astype("i1"), RGB),
        ("16SC1", GREY.astype("i2") * 100 - 9000, GREY),
        ("32SC4", np.dstack([RGB[..., ::-1], GREY]).astype("i4") << 16, RGB),
        ("32FC3", RGB[..., ::-1] / np.float32(255), RGB),
        ("64FC3", RGB[..., ::-1].astype("f8"), RGB),
        ("8UC2", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_UYVY), GREY),
        ("8UC2", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_YUY2), GREY),
        ("mono16", 29315 + GREY.astype("u2") * 4, GREY),
        ("16UC1", 8000 + GREY.astype("u2"), GREY),
        (
            "mono16",
            np.where(np.arange(GREY.size).reshape(GREY.shape) == 9, 65535, GREY.astype("u2") * 16).astype("u2"),
            GREY,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_type_and_band_of_samples_keeps_its_contrast(encoding, samples, expected):
    found = decode_usable(RawImage.of(encoding, samples))
    found = found if expected.ndim == 3 else found[..., 0]
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99 and found.std() > 0.8 * expected.std()


def test_the_noise_under_a_lens_cap_is_not_stretched_into_a_picture():
    noise = np.random.default_rng(0).normal(4500, 50, (480, 640)).astype("u2")
    with pytest.raises(ImageError, match="unusable"):
        decode_usable(RawImage.of("mono16", noise))


def in_zstd(image, compress=zstd.compress):
    layout = struct.pack("<II?II", image.height, image.width, False, image.step, len(image.encoding))
    return Picture(layout + image.encoding.encode() + compress(image.data), "zstd")


@pytest.mark.parametrize("compress", [zstd.compress, gzip.compress])
def test_the_zstd_transport(compress):
    packed = in_zstd(RawImage.of("bgr8", RGB[..., ::-1]), compress)
    assert difference(packed, RGB) == 0 and difference(keyframe_picture(packed), RGB) < 3
    assert decode_depth(in_zstd(RawImage.of("16UC1", np.uint16([[1500, 0]])), compress)).tolist() == [[1.5, 0]]
    for bad, cause in (
        (Picture(packed.data[:900], "zstd"), "bytes where"),
        (Picture(packed.data[:9], "zstd"), "damaged"),
        (in_zstd(RawImage("mono8", 50_000, 50_000, 50_000, b"")), "megapixels"),
    ):
        with pytest.raises(ImageError, match=cause):
            decode(bad)


def test_rvl_depth():
    # Two empty pixels, then 1000 and 998; one empty, then 1001. The steps are zigzagged to 2000, 3 and 6.
    data = bytes(12) + struct.pack("<IIII", 3, 2, 0x228AF331, 0x16000000)
    expected = [[0, 0, 1], [0.998, 0, 1.001]]
    assert np.allclose(decode_depth(Picture(data, "16UC1; compressedDepth rvl")), expected)
    for bad, cause in ((data[:-4], "cut short"), (bytes(12) + struct.pack("<II", 50_000, 50_000), "megapixels")):
        with pytest.raises(ImageError, match=cause):
            decode_depth(Picture(bad, "16UC1; compressedDepth rvl"))


def test_depth_in_other_units():
    assert decode_depth(RawImage.of("16UC1", np.uint16([[10_000, 65535]])), 5000).tolist() == [[2, 0]]
    assert decode_depth(RawImage.of("32FC1", np.float32([[2500, np.inf]])), 1000).tolist() == [[2.5, 0]]


def packet_message(kind, stamp, codec, data):
    head, data = header(stamp, "camera"), np.frombuffer(data, "u1")
    if kind == "FFMPEGPacket":
        return make(f"ffmpeg_image_transport_msgs/{kind}", head, 320, 240, f"{codec};yuv420p;bgr8", 0, 0, False, data)
    name = {"libx264": "h264", "libx265": "h265"}[codec]
    if kind == "CompressedVideo":
        return make(f"foxglove_msgs/{kind}", head.stamp, "camera", data, name)
    return make(f"sensor_msgs/{kind}", head, name, data)


def video_bag(path, packets, kind="CompressedImage", codec="libx264"):
    with BagWriter(path) as bag:
        for time, (number, data) in enumerate(packets, 1):
            bag.write("/camera/image/ffmpeg", time, packet_message(kind, (number + 1) * SECOND, codec, data))
    return open_source(path, Inputs(), Settings())


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("kind", ["CompressedImage", "FFMPEGPacket", "CompressedVideo"])
def test_video_on_a_topic_gives_each_frame_under_its_own_stamp(tmp_path, kind, codec):
    packets = video_packets(PAN, codec)
    assert packets != sorted(packets)  # the encoder has reordered them
    frames = [frame for _, frame in video_bag(tmp_path / "bag", packets, kind, codec).frames()]
    assert [frame.stamp for frame in frames] == [n * SECOND for n in range(1, 13)] and frames[0].frame_id == "camera"
    assert max(difference(frame.image, rgb) for frame, rgb in zip(frames, PAN, strict=True)) < 6


def test_a_recording_that_starts_between_key_frames_waits_for_the_next(tmp_path):
    packets = video_packets(PAN, g="6", tune="zerolatency")
    frames = [frame for _, frame in video_bag(tmp_path / "late", packets[2:]).frames()]
    assert frames[0].stamp == 7 * SECOND and difference(frames[0].image, PAN[6]) < 6
    source = video_bag(tmp_path / "never", packets[1:6])
    with pytest.raises(AuditError, match="key frame"):
        list(source.frames())
        source.require_a_usable_frame()


def test_one_camera_under_several_transports_is_one_camera(tmp_path):
    with BagWriter(tmp_path / "bag") as bag:
        bag.write("/cam/image/ffmpeg", SECOND, packet_message("FFMPEGPacket", SECOND, "libx264", b"x"))
        bag.image("/cam/image/zstd", SECOND, in_zstd(RawImage.of("rgb8", RGB)))
        bag.image("/cam/image/compressed", SECOND, STREET)
        bag.image("/cam/image/compressedDepth", SECOND, Picture(b"", "rgb8; compressedDepth"))
        bag.image("/range/zstd", SECOND, in_zstd(RawImage.of("32FC1", np.ones((2, 2), "f4"))))
    assert images_in(tmp_path / "bag")[0] == images_in(tmp_path / "bag", topic="/cam/image")[0] == [STREET]


@pytest.mark.parametrize("light", [0.04, 0.1])
@pytest.mark.parametrize("moves", [True, False])
def test_a_lit_body_in_a_dim_scene_does_not_hide_the_motion(light, moves):
    selector, rng, kept = KeyframeSelector(0.2), np.random.default_rng(0), 0
    for n in range(12):
        rgb = drive()[n * moves][1] * light + rng.normal(3, 1, (240, 320, 3))
        rgb[160:] = cv2.resize(RGB, (320, 80))
        kept += selector.select(Frame(n * SECOND, encode_jpeg(rgb.clip(0, 255).astype("u1")))) is not None
    assert kept >= 11 if moves else kept == 1
