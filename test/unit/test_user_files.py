"""Ground truth, trajectories, calibrations and settings, as people save them."""

from pathlib import Path

import numpy as np
import pytest

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth
from vpr_audit_ros.geometry.poses import pose_from_numbers, pose_to_numbers
from vpr_audit_ros.geometry.stereo import baseline_of
from vpr_audit_ros.settings import Settings, read_config
from vpr_audit_ros.sources.calibration_files import read_cameras
from vpr_audit_ros.sources.trajectory_files import read_trajectory

ROOT = Path(__file__).parents[2]


def truth_of(folder, text, **options):
    (folder / "truth.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    queries, references = ([str(folder / side / f"{n}é.jpg") for n in (1, 2)] for side in ("day", "night"))
    truth = load_truth(TruthOptions(str(folder / "truth.csv"), **options), queries, references)
    return [truth.correct(query, reference) for query in queries for reference in references]


@pytest.mark.parametrize(
    "text",
    [
        "query,reference\nday/1é.jpg,night/2é.jpg\n",
        "\ufeffQuery;Reference\r\n\r\nday\\1é.jpg;night\\2é.jpg\r\n;\r\n",
        'Matches, by eye\n\n"reference"\t"note"\t"query"\n"./night/2É.JPG"\t"a, b"\t" day/1e\u0301.jpg "\n',
        "query, reference\rC:\\data\\day\\1é.jpg, C:\\data\\night\\2é.jpg\r2é.jpg,\r",
        "sep=;\nquery;reference\n1é.jpg;2é.jpg",
    ],
)
def test_pairs_however_they_are_saved(tmp_path, text):
    assert truth_of(tmp_path, text) == [False, True, False, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("query,reference\nx.jpg,y.jpg\n", "matches none"),
        ("query,reference\nnight/1é.jpg,day/2é.jpg\n", "matches none"),
        ("query,reference\n", "no rows"),
        ("day/1é.jpg,night/2é.jpg\n", "needs the header"),
        ("query,reference\n".encode("utf-16"), "UTF-8"),
        ("image;east;north\nday/1é.jpg;1,5;2\n", "line 2: '1,5'"),
        ("image,east,north\n1é.jpg,1,2\n", "could be"),
        ("1 0 0 0 0 0 0 1\n", "1 poses for 4 images"),
        ("1 0 0 0 0 0 0 1\n" * 4, "needs --radius"),
    ],
)
def test_bad_ground_truth_names_its_cause(tmp_path, text, cause):
    with pytest.raises(AuditError, match=cause):
        truth_of(tmp_path, text)


def test_positions_by_radius_heading_and_band(tmp_path):
    text = (
        "image,east,north,heading\nday/1é.jpg,0,0,350\nday/2é.jpg,0,60,0\nnight/1é.jpg,0,20,10\nnight/2é.jpg,3,0,180\n"
    )
    assert truth_of(tmp_path, text) == [True, True, False, False]
    assert truth_of(tmp_path, text, heading=40, unjudged_radius=50) == [True, False, None, False]


@pytest.mark.parametrize("line", ["{x} {x} 0 0 0 0 0 1", "1 0 0 {x} 0 1 0 0 0 0 1 0", "{x},{x},0,0,0,0,0,1"])
def test_trajectories(tmp_path, line):
    text = "# references, then queries\n" + "\n".join(line.format(x=x) for x in (0, 10, 10.5, 30))
    assert truth_of(tmp_path, text, radius=1) == [False, True, False, False]


def test_positions_in_file_names():
    query, near, far = (f"/me@home/@{east}@4477000.5@17@T@@@@@@@@@@.jpg" for east in ("0584700.1", "584720", "584730"))
    truth = load_truth(TruthOptions(), [query], [near, far])
    assert (truth.correct(query, near), truth.correct(query, far)) == (True, False)
    assert load_truth(TruthOptions(), ["/a@1@2@/1.jpg"], []) is None


@pytest.mark.parametrize(
    "text",
    [
        "judge: geometric\ndeadline: 5",
        "\ufeff/**:\r\n  ros__parameters:\r\n\r\n    judge: Geometric\r\n    deadline: '5'\r\n",
    ],
)
def test_config_files(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text.encode())
    assert Settings.parse(read_config(tmp_path / "config.yaml")) == Settings(judge="geometric", deadline=5)


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"jugde": "vlm"}, "did you mean 'judge'"), ({"queue_size": 10**6}, "4096"), ({"camera_mounting": "1 2 3"}, "qw")],
)
def test_bad_settings(values, cause):
    with pytest.raises(AuditError, match=cause):
        Settings.parse(values)


def test_the_shipped_config_and_the_docs_follow_the_settings():
    assert Settings.parse(read_config(ROOT / "config/audit.yaml")) == Settings()
    page = (ROOT / "docs/settings.md").read_text()
    for name, field in Settings.model_fields.items():
        default = str(field.default).lower() if field.annotation is bool else field.default
        assert f"| `{name}` | {default} |" in page


def saved(tmp_path, text, name="file.txt"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "query,reference,label\n1é.jpg,2é.jpg,1\n1é.jpg,1é.jpg,0\n2é.jpg,2é.jpg,0",
        "Is match;Query;Reference\nTRUE;1é.jpg;2é.jpg\nFALSE;2é.jpg;1é.jpg",
        'query,reference,score,note\n1é.jpg,2é.jpg,0.5,"two\nlines"',
    ],
)
def test_a_pair_that_is_labelled_false_is_false(tmp_path, text):
    assert truth_of(tmp_path, text) == [False, True, False, False]


def positions(header, *rows):
    names = "day/1é.jpg", "day/2é.jpg", "night/1é.jpg", "night/2é.jpg"
    return "\n".join([header, *map(",".join, zip(names, rows, strict=True))])


DEGREES = "-0.1,51.5", "-0.1,51.501", "-0.1004,51.5", "-0.1003,51.5"  # the last two are 28 m and 21 m from the first


@pytest.mark.parametrize(
    "text",
    [
        positions("image,x,y,z", "0,0,0", "90,0,0", "0,0,30", "0,0,3"),
        positions("image,longitude,latitude", *DEGREES),
        positions("File,Lon (deg),Lat (deg)", *DEGREES),
    ],
)
def test_heights_and_degrees(tmp_path, text):
    assert truth_of(tmp_path, text) == [False, True, False, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (positions("image,east,north", *DEGREES), "name the columns longitude and latitude"),
        (positions("image,lon,lat", "500000,1", "1,1", "1,1", "1,1"), "not all in degrees"),
        (positions("image,x,y", "0,5,0", "90,0", "0,0", "0,0"), "line 2: 4 cells"),
        ("query,reference,ok\n1é.jpg,2é.jpg,1\n2é.jpg,2é.jpg,0", "name it 'label'"),
        ("query,reference,label\n1é.jpg,2é.jpg,maybe", "line 2: the label 'maybe'"),
        ('query,reference\n1é.jpg,2é.jpg\n"2é.jpg,2é.jpg\n', "line 3: a quote is not closed"),
        ('query,reference,note\n1é.jpg,1é.jpg,"a\n' + "2é.jpg,2é.jpg,\n" * 20_000, "line 2: a quote is not closed"),
    ],
    ids=lambda value: value[:40],
)
def test_ground_truth_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(AuditError, match=cause):
        truth_of(tmp_path, text)


@pytest.mark.parametrize(
    ("header", "row", "stamps"),
    [
        ("", "{} 1 2 3 0 0 0.6 0.8", ("1700000000.5", "1700000001")),
        ("", "{} 1 2 3 0 0 0.6 0.8", ("1700000000500000000.000000", "1.700000001e18")),
        ("", "{},1,2,3,0,0,0.6,0.8", ("1700000000500", "1700000001000")),
        ("time,x,y,z,qw,qx,qy,qz", "{},1,2,3,0.8,0,0,0.6", ("1700000000.5", "1700000001")),
        (
            "My run\n# timestamp [us] qw qx qy qz tx ty tz",
            "{} 0.8 0 0 0.6 1 2 3",
            ("1700000000500000", "1700000001000000"),
        ),
        ('"Time (s)";"X";"Y";"Z";"QW";"QX";"QY";"QZ"', "{};1;2;3;0.8;0;0;0.6", ("1700000000.5", "1700000001")),
        (
            "%time,field.header.stamp,field.header.frame_id,"
            + ",".join(
                f"field.pose.{part}.{a}" for part, axes in (("position", "xyz"), ("orientation", "xyzw")) for a in axes
            ),
            "7,{},odom,1,2,3,0,0,0.6,0.8",
            ("1700000000500000000", "1700000001000000000"),
        ),
    ],
)
def test_a_trajectorys_header_and_unit_are_obeyed(tmp_path, header, row, stamps):
    found = read_trajectory(saved(tmp_path, "\n".join([header, *map(row.format, stamps)])))
    assert found.stamps == [1700000000500000000, 1700000001000000000]
    assert pose_to_numbers(found.poses[1]) == pytest.approx([1, 2, 3, 0, 0, 0.6, 0.8])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("t,x,y,z,q0,q1,q2,q3\n1,0,0,0,1,0,0,0", "which column is qx, qy, qz, qw"),
        ("1 0 0 0 0 0 3.1 0.5", "line 1: .* no unit quaternion"),
        ("1 2 3 4 5 6 7 8 9 10 11 12", "not the top three rows"),
        ("-5 0 0 0 0 0 0 1", "stamps .* from -5"),
        ("1e30 0 0 0 0 0 0 1", "year 2038"),
    ],
)
def test_a_trajectory_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(AuditError, match=cause):
        read_trajectory(saved(tmp_path, text))


K = "[400, 0, 320, 0, 410, 240, 0, 0, 1]"
ROS = f"""image_width: 640
image_height: 480
camera_matrix: {{rows: 3, cols: 3, data: {K}}}
distortion_model: plumb_bob
distortion_coefficients: {{rows: 1, cols: 4, data: [-0.2, 1e-02, 0, 0]}}
projection_matrix: {{rows: 3, cols: 4, data: [390, 0, 320, 0, 0, 390, 240, 0, 0, 0, 1, 0]}}
"""
KALIBR = """cam{}:
  camera_model: pinhole
  intrinsics: [400, 410, 320, 240]
  distortion_model: radtan
  distortion_coeffs: [-0.2, 0.01, 0, 0]
  resolution: [640, 480]
"""


@pytest.mark.parametrize(
    "text",
    [
        ROS,
        "\ufeff%YAML:1.0\n---\n"
        + ROS.replace("camera_matrix:", "camera_matrix: !!opencv-matrix").replace("\n", "\r\n"),
        f"height: 480\nwidth: 640\nd: [-0.2, 0.01, 0, 0]\nk: {K}\n---\n",
        KALIBR.format(0),
    ],
)
def test_calibration_files(tmp_path, text):
    camera, _ = read_cameras(saved(tmp_path, text, "camera.yaml"), (320, 240), "images", stereo=False)
    assert (camera.width, camera.matrix, camera.distortion) == (
        640,
        (400, 0, 320, 0, 410, 240, 0, 0, 1),
        (-0.2, 0.01, 0, 0),
    )


def test_stereo_calibration_files(tmp_path):
    right_T_left = pose_from_numbers([-0.1, 0.002, 0.001, 0.004, 0.01, 0, 1])
    chain = saved(tmp_path, f"{KALIBR.format(0)}{KALIBR.format(1)}  T_cn_cnm1: {right_T_left.tolist()}", "chain.yaml")
    pair = read_cameras(chain, (640, 480), "cam0", stereo=True)
    seen = [  # one point, in each rectified image
        np.reshape(each.projection, (3, 4))[:, :3]
        @ np.reshape(each.rectification, (3, 3))
        @ (pose @ (1, 0.5, 2, 1))[:3]
        for each, pose in zip(pair, (np.eye(4), right_T_left), strict=True)
    ]
    (left_x, left_y, _), (right_x, right_y, _) = (point / point[2] for point in seen)
    assert (left_y, left_x - right_x) == pytest.approx((right_y, 400 * baseline_of(*pair) / seen[0][2]))
    with pytest.raises(AuditError, match=r"right\.yaml beside left\.yaml"):
        read_cameras(saved(tmp_path, ROS, "left.yaml"), (640, 480), "left", stereo=True)
    saved(tmp_path, ROS.replace("390, 0, 320, 0,", "390, 0, 320, -39,"), "right.yaml")
    assert baseline_of(*read_cameras(tmp_path / "left.yaml", (640, 480), "left", stereo=True)) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROS + "image_width: 800", "line 7 gives 'image_width' a second time"),
        (ROS.replace("640", "1280"), "for 1280x480 images, and these are 640x480"),
        (ROS.replace(K, "[400, 0, 0, 0, 410, 0, 320, 240, 1]"), "transposed"),
        (KALIBR.format(0).replace("pinhole", "omni"), "'omni' is not supported"),
        ("- 1\n- 2", "not a ROS, Kalibr or EuRoC"),
        ("#" * 2**21, "over the limit of 1 MB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_calibration_names_its_cause(tmp_path, text, cause):
    with pytest.raises(AuditError, match=cause):
        read_cameras(saved(tmp_path, text, "camera.yaml"), (640, 480), "images", stereo=False)


def test_a_home_folder_is_expanded_and_a_repeated_key_is_not_lost(tmp_path):
    assert Settings.parse(read_config(saved(tmp_path, "map_path: ~/map"))).map_path == str(Path.home() / "map")
    with pytest.raises(AuditError, match="'judge' two different values"):
        read_config(saved(tmp_path, "judge: vlm\ndeadline: 5\njudge: geometric"))
    section = "gate_node: {{ros__parameters: {{{}}}}}\n"
    text = section.format("deadline: 5") + "amcl: {ros__parameters: {a: 1, a: 2}}\n" + section.format("hold_time: 3")
    assert read_config(saved(tmp_path, text)) == {"deadline": 5, "hold_time": 3}


def test_a_changed_setting_implies_what_a_parsed_one_does():
    assert (
        Settings().changed(odom_frame="odom").use_odom and not Settings(use_depth=False).changed(stereo=True).use_depth
    )
