"""The simulated building, written as each public data set is laid out, and as video."""

from fractions import Fraction

import av
import numpy as np
import yaml
from helpers import CAMERA, MOUNTING
from PIL import Image

from vpr_audit_ros.geometry.poses import pose_from_numbers, pose_to_numbers
from vpr_audit_ros.types import SECOND

START = 1_400_000_000 * SECOND
BODY_T_CAMERA = pose_from_numbers([0.02, -0.06, 0.01, 0, 0, 0.7071068, 0.7071068])
BASELINE = 0.12


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def words(numbers, between=" "):
    return between.join(f"{number:.9e}" for number in np.ravel(numbers))


def tum(folder, shots):
    """The depth comes 15 ms late, has one image more at the start, and lacks the third."""
    times = [START / SECOND + n for n in range(len(shots))]
    depths = {
        f"{time + 0.015:.6f}": shot[2] for time, shot in zip([times[0] - 1, *times], [shots[-1], *shots], strict=True)
    }
    del depths[f"{times[2] + 0.015:.6f}"]
    for name, images in (
        ("rgb", {f"{time:.6f}": shot[1] for time, shot in zip(times, shots, strict=True)}),
        ("depth", {time: (metres.clip(0, 13) * 5000).astype("u2") for time, metres in depths.items()}),
    ):
        write(
            folder / f"{name}.txt",
            ["# images", "# timestamp filename", *(f"{time} {name}/{time}.png" for time in images)],
        )
        for time, pixels in images.items():
            save(folder / name / f"{time}.png", pixels)
    poses = (
        f"{time + offset:.4f} {words(pose_to_numbers(shot[0] @ MOUNTING))}"
        for time, shot in zip(times, shots, strict=True)
        for offset in (-0.004, 0.006)
    )
    write(folder / "groundtruth.txt", ["# ground truth trajectory", "# timestamp tx ty tz qx qy qz qw", *poses])
    return folder


def euroc(folder, shots, rights):
    root, stamps = folder / "mav0", [START + n * SECOND for n in range(len(shots))]
    fx, _, cx, _, fy, cy, *_ = CAMERA.matrix
    for name, images, x in (("cam0", [shot[1] for shot in shots], 0), ("cam1", rights, BASELINE)):
        write(root / name / "data.csv", ["#timestamp [ns],filename\r", *(f"{stamp},{stamp}.png\r" for stamp in stamps)])
        for stamp, pixels in zip(stamps, images, strict=True):
            save(root / name / "data" / f"{stamp}.png", pixels)
        sensor = {
            "T_BS": {
                "cols": 4,
                "rows": 4,
                "data": (BODY_T_CAMERA @ pose_from_numbers([x, 0, 0, 0, 0, 0, 1])).ravel().tolist(),
            },
            "resolution": [CAMERA.width, CAMERA.height],
            "camera_model": "pinhole",
            "intrinsics": list(map(float, (fx, fy, cx, cy))),
            "distortion_model": "radial-tangential",
            "distortion_coefficients": [0, 0, 0, 0],
        }
        write(root / name / "sensor.yaml", ["%YAML:1.0", yaml.safe_dump(sensor)])
    header = ", ".join(
        ["#timestamp", *(f"p_RS_R_{a} [m]" for a in "xyz"), *(f"q_RS_{a} []" for a in "wxyz"), "v_RS_R_x [m s^-1]"]
    )
    bodies = (np.array(pose_to_numbers(shot[0] @ MOUNTING @ np.linalg.inv(BODY_T_CAMERA))) for shot in shots)
    rows = (
        f"{stamp},{words(body[[0, 1, 2, 6, 3, 4, 5]], ',')},0.0" for stamp, body in zip(stamps, bodies, strict=True)
    )
    write(root / "state_groundtruth_estimate0/data.csv", [header, *rows])
    return folder


def kitti(folder, shots, rights):
    """Only the colour cameras' images, as in that download. Camera 2 is 6 cm to the left of camera 0."""
    sequence, matrix = folder / "dataset/sequences/07", np.reshape(CAMERA.matrix, (3, 3))
    for name, images in (("image_2", [shot[1] for shot in shots]), ("image_3", rights)):
        for n, pixels in enumerate(images):
            save(sequence / name / f"{n:06d}.png", pixels)
    offsets = 0, -BASELINE, 0.06, 0.06 - BASELINE
    write(
        sequence / "calib.txt", (f"P{n}: {words(matrix @ np.c_[np.eye(3), (x, 0, 0)])}" for n, x in enumerate(offsets))
    )
    write(sequence / "times.txt", (f"{n:.6e}" for n in range(len(shots))))
    first = pose_from_numbers([0.06, 0, 0, 0, 0, 0, 1])
    write(folder / "dataset/poses/07.txt", (words((shot[0] @ MOUNTING @ first)[:3]) for shot in shots))
    return sequence


def seven_scenes(folder, shots):
    """In two sequences."""
    for n, (pose, rgb, metres) in enumerate(shots):
        sequence, number = divmod(n, (len(shots) + 1) // 2)
        stem = f"seq-{sequence + 1:02d}/frame-{30 * number:06d}"
        save(folder / f"{stem}.color.png", rgb)
        save(folder / f"{stem}.depth.png", np.where(metres > 0, metres * 1000, 65535).astype("u2"))
        write(folder / f"{stem}.pose.txt", (words(row, "\t ") + "\t" for row in pose @ MOUNTING))
    return folder


def video_file(path, images, codec="libx264", rate=2, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, options={"crf": "12"})
        stream.height, stream.width = images[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for rgb in [*images, None]:
            container.mux(stream.encode(None if rgb is None else av.VideoFrame.from_ndarray(rgb, "rgb24")))
    return path


def video_packets(images, codec="libx264", **options):
    """Each frame's number and its packet, in the order in which they are sent."""
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = images[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, 30)
    encoder.options = {"crf": "12", "x265-params": "log-level=none", **options}
    packets = []
    for number, rgb in enumerate(images):
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
        frame.pts = number
        packets += encoder.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in [*packets, *encoder.encode(None)]]
