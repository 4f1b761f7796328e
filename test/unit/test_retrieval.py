import dataclasses
import sqlite3

import numpy as np
import pytest
import torch
from helpers import MOUNTAINS, ROOM, STREET, drive, ref, rgbd_keyframe

from vpr_audit_ros.errors import AuditError, ImageError
from vpr_audit_ros.images.codec import Picture, encode_jpeg
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.models.cpu_kernels import as_convolution
from vpr_audit_ros.models.dino import LENGTH, unit_rows
from vpr_audit_ros.models.matching import int8_products
from vpr_audit_ros.retrieval.backlog import Backlog
from vpr_audit_ros.retrieval.index import DescriptorIndex
from vpr_audit_ros.retrieval.keyframes import KeyframeSelector
from vpr_audit_ros.retrieval.look_ahead import LookAhead, with_upcoming
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.sources.depth_pairing import DepthPairing
from vpr_audit_ros.types import SECOND, Frame


def test_a_looped_bag_starts_a_new_run():
    selector = KeyframeSelector(0.2)
    frames = zip((100, 101, 102, 100, 101), (STREET, ROOM, MOUNTAINS, MOUNTAINS, ROOM), strict=True)
    refs = [selector.select(each).ref for n, image in frames for each in selector.in_order(Frame(n * SECOND, image))]
    assert [each.id for each in refs] == [0, 1, 2, 0, 1] and refs[0].run == refs[2].run != refs[3].run


def test_keyframes_keep_their_interval_and_a_bad_frame_costs_only_itself():
    selector = KeyframeSelector(0.2)
    with pytest.raises(ImageError):
        selector.select(Frame(0, Picture(STREET.data[:2000])))
    kept = [n for n in range(1, 31) if selector.select(Frame(n * SECOND // 30, (STREET, ROOM)[n // 6 % 2]))]
    assert kept == [1, 7, 13, 19, 25]


def test_a_robot_standing_still_adds_no_keyframes():
    selector, rng, kept = KeyframeSelector(0.2), np.random.default_rng(0), 0
    for n in range(20):
        rgb = drive()[0][1] * rng.uniform(0.8, 1.0) + rng.normal(0, 4, (240, 320, 3))
        rgb[60:, 14 * n : 14 * n + 40] = 20  # a passer-by
        kept += selector.select(Frame(n * SECOND, encode_jpeg(rgb.clip(0, 255).astype("u1")))) is not None
    assert kept == 1


def test_depth_joins_its_image_in_either_order():
    pairing, depths = DepthPairing(True), [Picture(bytes([n])) for n in range(4)]
    pairing.add_depth(SECOND, depths[1])
    for n in (1, 2, 3):
        pairing.add_frame(Frame(n * SECOND, STREET))
    assert [frame.depth for frame in pairing.take()] == [depths[1]]
    pairing.add_depth(3 * SECOND + 10**7, depths[3])
    assert [frame.depth for frame in pairing.take()] == [None, depths[3]]
    pairing.add_frame(Frame(SECOND, STREET))  # the bag loops
    assert pairing.take() == []
    pairing.add_depth(SECOND, depths[0])
    assert [frame.depth for frame in pairing.take()] == [depths[0]]


@pytest.mark.parametrize("shape", [(37, 64), (2, 37, 64)])
def test_a_product_is_the_same_as_a_convolution(shape):
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(shape), torch.randn(48, 64), torch.randn(48)
    torch.testing.assert_close(as_convolution(rows, weight, bias), rows @ weight.T + bias, atol=1e-4, rtol=0)


def test_int8_products_are_exact_for_rows_of_a_patchs_length():
    a, b = np.rint(LENGTH * unit_rows(np.random.default_rng(0).standard_normal((2, 336, 384)))).astype(np.int8)
    for other in (a, b):
        assert np.array_equal(int8_products(a, other), a.astype(int) @ other.T.astype(int))


def test_looking_ahead_describes_each_image_once_and_keeps_its_error(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    ahead, described, taken = LookAhead(), [], []

    def describe(image):
        described.append(image)
        if image == "bad":
            raise ImageError("it is black")
        return image.upper()

    for upcoming in with_upcoming(["a", "bad", "c", "d"]):
        ahead.expect(upcoming, describe)
        try:
            taken.append(ahead.take(upcoming[0]))
        except ImageError as error:
            taken.append(str(error))
    assert taken == ["A", "it is black", "C", "D"] and sorted(described) == ["a", "bad", "c", "d"]
    ahead.expect(["alone"], describe)
    assert ahead.take("alone") is None


def test_frames_that_are_being_described_are_not_overtaken():
    backlog, frames = Backlog(Settings()), [Frame(n * SECOND, STREET) for n in range(30)]
    for frame in frames:
        backlog.add(frame)
        backlog.keep_until(frames[1] if frame is frames[3] else None)
    assert [backlog.take() for _ in range(len(backlog))] == frames[:2] + frames[-8:] and backlog.overtaken == 20


def test_the_index_is_exact_across_its_blocks():
    vectors = np.random.default_rng(0).standard_normal((9000, 32)).astype(np.float16)
    index = DescriptorIndex()
    for start in range(0, 9000, 4490):
        index.add(vectors[start : start + 4490], np.arange(9000)[start : start + 4490])
    queries = vectors[[3, 8999]]
    expected = np.argsort(-(queries.astype("f") @ vectors.astype("f").T))[:, :40]
    assert np.array_equal(index.search(queries, 40), expected) and np.array_equal(
        index.search(queries[1:], 40), expected[1:]
    )
    index.remove([3, 8999])
    assert np.array_equal(index.search(queries, 39), expected[:, 1:])


def test_a_stored_keyframe_comes_back_whole_and_a_full_disk_loses_only_its_own():
    store, keyframe = KeyframeStore(), rgbd_keyframe(1, 20, 16, 3)
    store.add(keyframe)
    store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.OperationalError, match="full"):
        store.add(dataclasses.replace(keyframe, ref=ref(2)))
    store._db.execute("PRAGMA max_page_count = 100000")
    assert store.add(dataclasses.replace(keyframe, ref=ref(3))) == 1
    back = store.keyframe(1)
    assert (back.ref, back.image, back.depth, back.camera) == (ref(3), keyframe.image, keyframe.depth, keyframe.camera)
    assert np.array_equal(back.base_T_camera, keyframe.base_T_camera)


def test_a_map_has_one_user_and_a_known_format(tmp_path):
    store = KeyframeStore(str(tmp_path))
    with pytest.raises(AuditError, match="its own map_path"):
        KeyframeStore(str(tmp_path))
    with store._db as db:
        db.execute("UPDATE made_with SET value = '99' WHERE name = 'format version'")
    db.close()
    with pytest.raises(AuditError, match="format version '99'"):
        KeyframeStore(str(tmp_path))
