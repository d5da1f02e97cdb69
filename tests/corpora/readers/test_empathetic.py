import pytest

from red_jax import errors


def test_a_situation_is_not_a_turn(read, counts):
    (dialogue,) = read(
        "Dialog_ID,Type,Actor,Text,Label\n"
        "hit:1_conv:2,situation,none,A lost hat,sad\n"
        "hit:1_conv:2,utterance,speaker,I lost my hat.,sad\n"
        'hit:1_conv:2,utterance,listener,"Oh, where?",questioning\n'
    )
    assert dialogue.id == "hit:1_conv:2"
    assert [(turn.text, turn.label) for turn in dialogue.turns] == [
        ("I lost my hat.", "sad"),
        ("Oh, where?", "questioning"),
    ]
    assert counts == {"descriptions of the situation skipped": 1}


def test_in_the_official_layout_quotes_are_text_and_commas_are_restored(read):
    (dialogue,) = read(
        "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
        'hit:1_conv:2,1,sad,A hat,5,"Gone_comma_ he said.,5|5|5_2|2|5,\n'
        "hit:1_conv:2,2,sad,A hat,5,Where?,5|5|5_2|2|5,,a ninth|field\n"
    )
    assert [(turn.role, turn.text) for turn in dialogue.turns] == [
        ("speaker", '"Gone, he said.'),
        ("listener", "Where?"),
    ]


def test_quotes_that_pair_up_across_official_rows_swallow_no_row(read):
    (dialogue,) = read(
        'conv_id,utterance_idx,speaker_idx,utterance\nhit:1,1,5,"Gone\nhit:1,2,6,Gone?"\n'
    )
    assert [turn.text for turn in dialogue.turns] == ['"Gone', 'Gone?"']


def test_intent_lines_are_labelled_dialogues_of_one_turn(read):
    dialogues = read("0 <SEP> A spider, there!\n40 <SEP> It is Tuesday.\n", "data.txt")
    assert [(turn.text, turn.label) for dialogue in dialogues for turn in dialogue.turns] == [
        ("A spider, there!", "afraid"),
        ("It is Tuesday.", "neutral"),
    ]


def test_an_intent_number_past_the_last_label_is_refused(read):
    with pytest.raises(errors.UserError, match=r"line 2: .*from 0 to 40"):
        read("0 <SEP> a\n41 <SEP> b\n", "data.txt")
