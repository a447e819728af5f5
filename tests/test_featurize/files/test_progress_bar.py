"""Progress where there is no terminal."""

import logging

from featurize.files import progress_bar


def test_long_work_writes_lines_to_the_log_and_quick_work_none(caplog, capsys, monkeypatch):
    monkeypatch.setattr(progress_bar, "DELAY_SECONDS", 0)
    with caplog.at_level(logging.INFO, "featurize"):
        assert list(progress_bar.ProgressBar(range(3), "Quick")) == [0, 1, 2]
        assert caplog.messages == []
        monkeypatch.setattr(progress_bar, "LOG_SECONDS", 0)
        list(progress_bar.ProgressBar(range(3), "Long"))
    assert any(message.startswith("Long: 2 of 3, ") for message in caplog.messages)
    assert "\r" not in capsys.readouterr().err
