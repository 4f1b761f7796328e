import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ref

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.maps.store import KeyframeStore
from vpr_audit_ros.odometry.log import OdometryLog
from vpr_audit_ros.retrieval.retriever import Retriever
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import Keyframe, KeyframeRef


def proposals(retriever, keyframe):
    return retriever.propose(retriever.locate(keyframe))


def test_a_map_survives_a_kill_and_closures_reach_into_it(tmp_path, loop_folder):
    script = f"""
import os, pathlib
from vpr_audit_ros.retrieval.retriever import *
from vpr_audit_ros.images.codec import Picture
from vpr_audit_ros.types import *
retriever = Retriever(Settings(map_path={str(tmp_path)!r}))
for n in range(12):
    image = Picture.read(pathlib.Path({str(loop_folder)!r}, f"{{n}}.jpg"))
    assert not retriever.propose(retriever.locate(Keyframe(KeyframeRef("monday", n, n), image)))
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with pytest.raises(AuditError, match=r"describer 'dinov2 with patches.*new folder"):
        Retriever(Settings(map_path=str(tmp_path), rerank=False))
    retriever = Retriever(Settings(map_path=str(tmp_path)))
    candidates = proposals(retriever, Keyframe(ref(0, "tuesday"), Picture.read(loop_folder / "17.jpg")))
    assert candidates[0].reference.ref == KeyframeRef("monday", 5, 5) and len(retriever.store) == 13
    assert all(abs(other.reference.ref.id - 5) > 3 for other in candidates[1:])


def test_a_map_of_format_1_opens_whole(tmp_path):
    """The stored folder must never be made again: it stands for the maps that users have."""
    settings = Settings(map_path=str(shutil.copytree(Path(__file__).parents[1] / "map_format_1", tmp_path / "map")))
    retriever = Retriever(settings)
    stored = retriever.store.keyframe(0)
    assert (
        stored.ref == ref(1, "stored")
        and stored.camera.width == 320
        and stored.depth
        and stored.base_T_camera[2, 3] == 1.1
    )
    fresh = retriever.describer.describe(stored.image)
    assert (
        float(fresh.descriptor.astype("f") @ retriever.store.descriptors_of(np.array([0]))[0]) > 0.98
    )  # stored from float32
    assert np.abs(fresh.patches.astype(int) - retriever.store.patches(0)).mean() < 0.5
    assert len(retriever.store) == len(
        np.vstack([block for block, _ in retriever.store.contrasts()])
    ) and not retriever.store.rows_to_upgrade(with_patches=True)
    assert OdometryLog(settings, settings.map_path).locate(stored.ref).pose[0, 3] == pytest.approx(0.5)


def test_an_interrupted_upgrade_carries_on_and_closures_reach_the_old_keyframes(tmp_path, loop_folder, monkeypatch):
    settings, retriever = Settings(map_path=str(tmp_path)), Retriever(Settings(map_path=str(tmp_path)))
    for n in range(12):
        retriever.locate(Keyframe(ref(n, "monday"), Picture.read(loop_folder / f"{n}.jpg")))
    with retriever.store._db as db:  # as in format 1, whose patches are of no use now
        db.executescript(
            "DROP TABLE views; UPDATE patches SET patches = zeroblob(length(patches));"
            "UPDATE made_with SET value = '1' WHERE name = 'format version'"
        )
    retriever.store.close()
    upgrade, done = KeyframeStore.upgrade, []

    def upgrade_until_cut(store, row, *rest):
        if row == 5 and len(done) == 5 and done.append("cut") is None:
            store.close()
            raise KeyboardInterrupt
        upgrade(store, row, *rest)
        done.append(row)

    monkeypatch.setattr(KeyframeStore, "upgrade", upgrade_until_cut)
    with pytest.raises(KeyboardInterrupt):
        Retriever(settings)
    best = proposals(Retriever(settings), Keyframe(ref(0, "tuesday"), Picture.read(loop_folder / "7.jpg")))[0]
    assert done == [*range(5), "cut", *range(5, 12)]
    assert best.reference.ref == ref(7, "monday") and best.evidence.log_odds > 5
