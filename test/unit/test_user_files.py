"""Ground truth and settings, as people save them."""

from pathlib import Path

import pytest

from vpr_audit_ros.errors import AuditError
from vpr_audit_ros.evaluation.truth_files import TruthOptions, load_truth
from vpr_audit_ros.settings import Settings, read_config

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
