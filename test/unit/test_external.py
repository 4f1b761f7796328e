"""Other recognizers' claims, and carrying on after a restart."""

import gc
import os
import subprocess
import sys

import pytest
from helpers import MOUNTAINS, ROOM, STREET

from vpr_audit_ros.mission import Mission
from vpr_audit_ros.retrieval.external import NumberedClaims
from vpr_audit_ros.retrieval.stage import Retrieval
from vpr_audit_ros.settings import Settings
from vpr_audit_ros.types import SECOND, Frame


def test_a_claim_waits_for_its_images_and_holds_up_no_other():
    now = [0.0]
    claims = NumberedClaims(Mission(), lambda: now[0])
    claims.add_keyframe(1, Frame(1, STREET))
    never, early = claims.propose(9, 1), claims.propose(2, 1)
    assert claims.take() == []
    claims.add_keyframe(2, Frame(2, ROOM))
    assert [(each.id, each.query.image, each.reference.image) for each in claims.take()] == [(early, ROOM, STREET)]
    now[0] = 3.0
    assert [(each.id, each.query.image.data) for each in claims.take()] == [(never, b"")]


def test_a_restarted_adapter_has_its_keyframes(tmp_path):
    mission = Mission(str(tmp_path))
    NumberedClaims(mission).add_keyframe(1, Frame(1, STREET))
    gc.collect()  # closes its files, as the end of a process would
    assert NumberedClaims(mission).knows(1)


@pytest.mark.parametrize(("launch", "second", "carries_on"), [("one", 3, True), ("two", 3, False), ("one", 1, False)])
def test_retrieval_carries_its_run_on_within_one_launch_while_time_goes_on(tmp_path, launch, second, carries_on):
    settings = Settings(recognizer="matches", map_path=str(tmp_path))
    before = Retrieval(settings, Mission("/launch_one"))
    first, _ = (before.process(Frame(n * SECOND, image)).keyframe for n, image in ((1, STREET), (2, ROOM)))
    before.close()
    after = Retrieval(settings, Mission(f"/launch_{launch}"))
    new = after.process(Frame(second * SECOND, MOUNTAINS)).keyframe
    assert (new.run == first.run, new.id, after.matches.knows(2 * SECOND)) == (carries_on, 2 * carries_on, carries_on)


def test_a_missions_folder_is_private_and_goes_with_it_however_it_ends(tmp_path):
    def launch():
        script = "from vpr_audit_ros.mission import Mission; print(Mission.begin().folder, flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes)
        return process, tmp_path / process.stdout.readline().strip()

    (killed, _), (living, its_folder) = launch(), launch()
    assert len(list(tmp_path.iterdir())) == 2 and its_folder.stat().st_mode & 0o077 == 0
    killed.kill()
    killed.communicate()
    launch()[0].communicate("\n")
    assert list(tmp_path.iterdir()) == [its_folder]
    living.communicate("\n")
    assert not list(tmp_path.iterdir())
