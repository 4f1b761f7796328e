"""Every setting, defined once. ROS parameters, YAML keys and command-line options all come from here."""

import difflib
import logging
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from vpr_audit_ros.bringup.parameter_files import read_parameters
from vpr_audit_ros.errors import AuditError

log = logging.getLogger(__name__)

JUDGES = ("vlm", "server", "geometric")
DescriberName = Literal["dinov2", "netvlad", "cosplace", "eigenplaces", "mixvpr", "salad", "megaloc"]


def setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Retrieval
    recognizer: Literal["builtin", "matches", "candidates"] = setting("builtin", "Who proposes the pairs")
    describer: DescriberName = setting("dinov2", "The global descriptor")
    describer_weights: str = setting("", "A local weights file for the describer, in place of its authors' download")
    patch_model: str = setting("facebook/dinov2-small", "Hub name or folder of the DINOv2 model")
    keyframe_interval: float = setting(0.2, "Least seconds between keyframes", ge=0, le=3600)
    recent_keyframes: int = setting(30, "How many of the run's latest keyframes are never proposed", ge=0, le=10**6)
    max_candidates: int = setting(3, "Most distinct places proposed for one query", ge=1, le=10)
    rerank: bool = setting(True, "Re-rank a short list by patch matching, and attach that evidence to candidates")
    follow_route: bool = setting(True, "Accumulate evidence along the route")
    mask: str = setting("", "An image that is black where the camera sees the robot or an overlay, and else white")
    match_tolerance: float = setting(0.15, "Most seconds from a match's stamp to the nearest image", ge=0.001, le=10)
    map_path: str = setting("", "Folder that keeps keyframes and odometry from one launch to the next")
    map_read_only: bool = setting(False, "Localize in the map at map_path, and leave it unchanged")

    # Auditor
    judge: str = setting("vlm", "Who decides whether a pair shows one place: vlm, server, geometric, or module:Class")
    model: str = setting("Qwen/Qwen2.5-VL-7B-Instruct", "Hub name or folder of the VLM, or its name on the server")
    prompt_file: str = setting("", "A text file whose instructions replace the built-in prompt")
    device: str = setting("auto", "auto, cpu, cuda, cuda:1 and so on")
    precision: Literal["auto", "float32", "bfloat16", "nf4"] = setting("auto", "Of the VLM's weights")
    max_image_tokens: int = setting(
        400, "Most VLM tokens for one image; Qwen2.5-VL's are 28 by 28 pixels", ge=4, le=4096
    )
    max_reasoning_tokens: int = setting(120, "Most tokens of reasoning", ge=0, le=32768)
    vision_cache_mb: int = setting(1024, "Memory for the keyframes' vision features", ge=0, le=10**6)
    batch_size: int = setting(0, "Pairs in one pass of the VLM; 0 means 8 on a GPU and 1 on a CPU", ge=0, le=64)
    url: str = setting("", "Base URL of the OpenAI-compatible server, such as http://localhost:8000/v1")
    api_key_variable: str = setting("VPR_AUDIT_API_KEY", "The environment variable that holds the server's key")
    server_requests: int = setting(4, "Requests in flight at once", ge=1, le=256)
    server_retries: int = setting(2, "Retries after a time-out, a 429 or a 5xx", ge=0, le=10)
    server_timeout: float = setting(
        20.0, "Seconds to wait for one reply; 15 times as long while the server may be loading its model", gt=0, le=3600
    )
    reasoning_effort: Literal["auto", "none", "minimal", "low", "medium", "high"] = setting(
        "auto", "How long a served model may think before it answers; auto is the least that it allows"
    )
    skip_hopeless: bool = setting(True, "Spend no VLM call on a candidate that even an accept could not close")
    queue_size: int = setting(64, "Most candidates waiting for the judge", ge=1, le=4096)
    deadline: float = setting(30.0, "Seconds from a candidate's arrival to its decision", gt=0, le=86400)

    # Gate
    false_acceptance: float = setting(0.01, "The most doubt with which a closure goes out", gt=0, lt=1)
    corroborate: bool = setting(True, "An accept needs the support of evidence; false forwards the judge's word alone")
    judge_true_rate: float = setting(0.85, "The share of true pairs that the judge accepts", gt=0, le=1)
    judge_false_rate: float = setting(
        0.12, "The share of false pairs that the judge accepts", ge=0, lt=1, validate_default=True
    )
    hold_time: float = setting(10.0, "Seconds of capture time for which a closure may be held", gt=0, le=3600)
    use_depth: bool = setting(False, "Give closures a metric pose, and block those that cannot be registered")
    depth_scale: float = setting(
        0.0, "The depth image's units a metre; 0 means the data set's, or else ROS's own", ge=0, le=10**6
    )
    stereo: bool = setting(False, "Take the depth from a right camera, and not from a depth image")
    base_frame: str = setting("base_link", "The robot's frame, to which poses refer")
    camera_mounting: str = setting("", "'x y z qx qy qz qw' of the optical frame in base_frame; else from /tf_static")
    rectified: Literal["auto", "true", "false"] = setting(
        "auto", "Whether images are rectified; auto goes by 'rect' in the topic"
    )
    use_odom: bool = setting(False, "Test closures against odometry, and block when it is stale")
    odom_frame: str = setting("", "Take odometry from /tf, as the transform from this frame to the robot")
    consistency_level: float = setting(0.99, "Confidence level of the odometry test", ge=0.5, lt=1)
    odom_max_gap: float = setting(2.0, "Odometry with a longer gap, in seconds, is stale", gt=0, le=3600)
    translation_drift: float = setting(0.1, "Odometry's worst sigma after 1 m, in metres", gt=0, le=10)
    rotation_drift: float = setting(0.5, "Odometry's worst sigma after 1 m, in degrees", gt=0, le=90)
    turning_drift: float = setting(2.0, "Odometry's worst sigma after turning 1 rad, in degrees", ge=0, le=90)
    trust_odom_covariance: bool = setting(True, "Use the growth of odometry's covariance where it is under the drift")
    place_sigma: float = setting(2.0, "Sigma in metres of a closure that has no pose", gt=0, le=1000)
    pose_sigma: float = setting(0.1, "Sigma in metres of a proposed pose that states none", gt=0, le=1000)
    pose_angle_sigma: float = setting(2.0, "Sigma in degrees of a proposed pose that states none", gt=0, le=180)

    # Back ends
    publish_tf: bool = setting(False, "With backend gtsam: publish the transform from map_frame to odometry's frame")
    map_frame: str = setting("map", "The frame of the corrected path, with publish_tf", min_length=1)
    report_only: bool = setting(False, "Audit RTAB-Map's own closures and change nothing")

    @field_validator("judge")
    @classmethod
    def _check_judge(cls, text: str) -> str:
        name = text.strip()
        if name.lower() not in JUDGES and not re.fullmatch(r".+[:.][^\W\d]\w*", name):
            raise ValueError(f"expected {', '.join(JUDGES)}, or a class of your own as module:Class or file.py:Class")
        return name.lower() if name.lower() in JUDGES else name

    @field_validator("describer_weights", "patch_model", "mask", "map_path", "judge", "model", "prompt_file")
    @classmethod
    def _expand_home(cls, path: str) -> str:
        """No shell does that for a YAML file or a launch argument."""
        return os.path.expanduser(path)

    @field_validator("judge_false_rate")
    @classmethod
    def _check_rates(cls, rate: float, others: ValidationInfo) -> float:
        if rate >= others.data.get("judge_true_rate", 1):
            raise ValueError("it must be below judge_true_rate, or the judge is no better than a coin")
        return rate

    @field_validator("camera_mounting")
    @classmethod
    def _check_mounting(cls, text: str) -> str:
        numbers = [float(word) for word in text.replace(",", " ").split()]
        if numbers and (len(numbers) != 7 or not abs(sum(q * q for q in numbers[3:]) - 1) < 0.02):
            raise ValueError("expected 'x y z qx qy qz qw' with a unit quaternion")
        return " ".join(map(str, numbers))

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> "Settings":
        for name in values:
            if name not in cls.model_fields:
                close = difflib.get_close_matches(str(name).lower(), cls.model_fields, n=1)
                raise AuditError(f"unknown setting '{name}'" + (f"; did you mean '{close[0]}'?" if close else ""))
        choices = ("recognizer", "describer", "precision", "rectified", "reasoning_effort")
        values = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
        try:
            parsed = cls.model_validate({k: str(v).strip().lower() if k in choices else v for k, v in values.items()})
        except ValidationError as error:
            problems = (f"setting '{e['loc'][0]}' is {e['input']!r}: {e['msg']}" for e in error.errors())
            raise AuditError("; ".join(problems)) from None
        implied = {"use_odom": parsed.odom_frame, "use_depth": parsed.stereo}
        return parsed.model_copy(update={name: True for name, on in implied.items() if on and name not in values})

    def changed(self, **values: Any) -> "Settings":
        return self.parse(self.model_dump(exclude_unset=True) | values)


def meant_for_us(values: Mapping[str, Any], own: Collection[str] = ()) -> dict[str, Any]:
    """Without other nodes' parameters. A name in `own` stays, as does a slip of the finger, for parse() to refuse."""

    def is_ours(name: str) -> bool:
        swapped = any(sorted(name) == sorted(known) for known in Settings.model_fields)
        return name in own or swapped or bool(difflib.get_close_matches(name.lower(), Settings.model_fields, 1, 0.9))

    return {name: value for name, value in values.items() if is_ours(name)}


def read_config(path: Path) -> dict[str, Any]:
    found = read_parameters(path)
    given = {name: value for name, value in (found.shared | found.own).items() if name != "use_sim_time"}
    values = meant_for_us(given, found.own)
    if others := [*found.ignored, *(name for name in given if name not in values)]:
        log.warning("of %s, these are taken to be for other nodes: %s", path, ", ".join(others))
    return values
