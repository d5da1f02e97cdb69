import pytest

from red_jax import errors
from red_jax.evaluation.reports import folder

NAMES = ("details.json", "replies.csv")


def test_only_an_earlier_report_may_be_replaced(tmp_path):
    (tmp_path / "replies.csv").write_text("context,reference,reply")
    with pytest.raises(errors.UserError, match="is not from this command"):
        folder.check_output(str(tmp_path), NAMES, 1, [])
    (tmp_path / "details.json").write_text('{"format": 1}')
    assert folder.check_output(str(tmp_path), NAMES, 1, []) == tmp_path
    with pytest.raises(errors.UserError, match="is an input"):
        folder.check_output(str(tmp_path), NAMES, 1, [str(tmp_path / "replies.csv")])
    (tmp_path / "details.json").write_text('{"format": 2}')
    with pytest.raises(errors.UserError, match="Upgrade"):
        folder.check_output(str(tmp_path), NAMES, 1, [])


@pytest.mark.parametrize(("output", "why"), [("file", "is a file"), ("file/in", "Nothing can be")])
def test_a_folder_that_cannot_be_made_is_refused_at_once(tmp_path, output, why):
    (tmp_path / "file").touch()
    with pytest.raises(errors.UserError, match=why):
        folder.check_output(str(tmp_path / output), NAMES, 1, [])


def test_a_report_may_not_become_part_of_its_own_source(tmp_path):
    with pytest.raises(errors.UserError, match="within the input"):
        folder.check_output(str(tmp_path / "report"), NAMES, 1, [str(tmp_path)])


def test_a_bucket_is_not_taken_for_a_local_folder():
    with pytest.raises(errors.UserError, match="not a local folder"):
        folder.check_output("gs://bucket/report", NAMES, 1, [])


def test_a_study_is_refused_even_if_it_was_made_during_the_run(tmp_path):
    with (
        pytest.raises(errors.UserError, match="holds a rating study"),
        folder.replace(tmp_path, NAMES, 1) as new,
    ):
        (new / "details.json").touch()
        (tmp_path / "study.sqlite").touch()
    assert [path.name for path in tmp_path.iterdir()] == ["study.sqlite"]
    with pytest.raises(errors.UserError, match="holds a rating study"):
        folder.check_output(str(tmp_path), NAMES, 1, [])
