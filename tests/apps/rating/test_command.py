import json

import httpx2
import pytest

from red_jax.apps.rating import report, store
from red_jax.evaluation.reports import replies

KEY = "k" * 32


def test_a_study_whose_report_would_replace_its_replies_is_refused(command, written, tmp_path):
    replies.write(path := tmp_path / "ratings.csv", written(3))
    result = command("rate", "create", f"--study={tmp_path}", f"--replies={path}", status=1)
    assert "ratings.csv is an input" in result.stderr


def test_a_study_runs_from_create_to_report_and_a_killed_server_loses_nothing(
    command, serving, written, tmp_path
):
    study = f"--study={tmp_path / 'my study?'}"
    replies.write(tmp_path / "replies.jsonl", written(3))
    flags = "--raters=1", "--min_seconds=0", "--completion_code=C0DE"
    made = command("rate", "create", study, f"--replies={tmp_path / 'replies.jsonl'}", *flags)
    assert "only 3 dialogues" in made.stderr

    process, url, _ = serving("rate", "serve", study)
    sender = {"rater": "ann", "key": KEY, "platform_id": "S1"}
    view = httpx2.post(f"{url}/api/start", json=sender).json()
    okay = {"question": "grade", "answer": "okay", "given": view["now"]}
    ratings = [okay | {"card": card["card"]} for one in view["dialogues"] for card in one["cards"]]
    httpx2.post(f"{url}/api/ratings", json={"key": KEY, "ratings": ratings}).raise_for_status()
    process.kill()
    process.wait()

    _, url, _ = serving("rate", "serve", study)
    done = httpx2.post(f"{url}/api/ratings", json={"key": KEY, "ratings": [], "finish": True})
    assert done.json()["codes"] == [{"status": "approved", "code": "C0DE"}]
    reported = command("rate", "report", study, "--bonus=1.5")
    assert reported.stdout.startswith("Finished: 1 of 1 batches")
    assert "Total of bonuses.csv: 1.50" in reported.stderr
    assert (tmp_path / "my study?" / "bonuses.csv").read_text() == "S1,1.50\n"
    assert {path.name for path in (tmp_path / "my study?").iterdir()} == {
        "study.sqlite",
        *report.FILES,
    }
    summary = json.loads((tmp_path / "my study?" / "report.json").read_text())
    assert summary["systems"]["beta"]["okay"]["percent"] == 100
    for path in ("report.json", "ratings.csv", "study.sqlite"):
        assert httpx2.get(f"{url}/{path}").status_code == 404


def test_create_warns_that_prolific_pays_for_one_batch(command, written, tmp_path):
    replies.write(tmp_path / "replies.jsonl", written(20))
    flags = f"--study={tmp_path}", f"--replies={tmp_path / 'replies.jsonl'}", "--completion_code=C"
    log = command("rate", "create", *flags).stderr
    assert "places to fill: 6" in log and "--max_batches=1" in log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["reprot"], "Did you mean 'report'?"),
        (["report"], "There is no study in"),
        (["report", "--raters=5"], "--raters belongs to `create`"),
        (["report", "--bonus=0.125"], "--bonus cannot be '0.125'"),
        (["create", "--replies=x", "--batch_size=0"], "--batch_size cannot be '0'"),
        (["create", "--replies=x", "--rubric=x"], "--rubric needs --ask=rubric or --ask=choice"),
    ],
)
def test_a_mistake_is_named(command, tmp_path, words, message):
    assert message in command("rate", *words, f"--study={tmp_path}", status=1).stderr


def test_a_study_is_not_made_in_an_evaluations_folder(command, written, tmp_path):
    replies.write(path := tmp_path / "replies.jsonl", written(3))
    (tmp_path / "details.json").touch()
    result = command("rate", "create", f"--study={tmp_path}", f"--replies={path}", status=1)
    assert "holds an evaluation" in result.stderr and not (tmp_path / "study.sqlite").exists()


def test_a_study_keeps_the_rubric_that_it_was_created_with(command, written, tmp_path):
    replies.write(path := tmp_path / "replies.jsonl", written(2, alpha=["One.\n\nTwo.", "a1"]))
    (own := tmp_path / "own.toml").write_text('scale = ["no", "yes"]\nquestions.kind = "Kind?"')
    study = f"--study={tmp_path / 'study'}"
    command("rate", "create", study, f"--replies={path}", "--ask=rubric", f"--rubric={own}")
    own.unlink()
    printed = command("rate", "report", study).stdout
    assert "from 1 (no) to 2 (yes) (unfinished)" in printed and "| kind " in printed
    with store.Study(tmp_path / "study").transaction() as database:
        assert "One.\n\nTwo." in [text for (text,) in database.execute("SELECT text FROM cards")]
