import logging
import time

from red_jax.system import progress


def test_without_a_terminal_a_line_is_logged_every_half_minute(monkeypatch, caplog, capsys):
    caplog.set_level(logging.INFO)
    clock = [time.time()]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    with progress.meter("training", 10, "updates", initial=2, postfix="loss 1.5") as shown:
        for _ in range(4):
            clock[0] += 20
            shown.update()
    first, second = caplog.messages
    assert first.startswith("training:") and "4/10" in first and "loss 1.5" in first
    assert "6/10" in second and not capsys.readouterr().err
