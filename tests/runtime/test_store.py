import sqlite3
from contextlib import closing

import pytest

from edge_runtime.delivery.store import STORE, Store
from edge_runtime.errors import InputError
from edge_runtime.messages import PlotEstimate, Topics


def estimate(plot_id, status="ok"):
    return PlotEstimate(plot_id=plot_id, status=status, model="m", model_hash="0", values={})


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path, Topics("d"))) as opened:
        opened.delivered(opened.outgoing(0, 9))
        yield opened


def test_a_failed_pass_never_displaces_a_value(store):
    revisions = [
        store.add([estimate("a", status)])[0].revision for status in ("x", "ok", "x", "ok")
    ]
    sent = [(message.topic.split("/")[2], message.retain) for message in store.outgoing(0, 9)]
    assert revisions == [1, 2, 3, 4]
    assert sent == [("plots", 1), ("plots", 1), ("rejected", 0), ("plots", 1)]


def test_a_refused_message_is_not_sent_after_a_newer_one(store):
    for plot_id in ("a", "b", "a"):
        store.add([estimate(plot_id)])
    store.delivered(store.outgoing(0, 9)[2:])
    assert [message.topic for message in store.outgoing(0, 9)] == ["biomass/d/plots/m/b"]


def test_surveys_have_their_own_names_and_revisions(store):
    first = store.add([estimate("a")])[0]
    assert store.new_survey().survey.endswith("-b")
    second = store.add([estimate("a")])[0]
    assert (second.revision, second.id) == (1, f"d/{store.id}/2")
    with pytest.raises(InputError, match="already has"):
        store.new_survey(first.survey)


def test_a_newer_or_damaged_store_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / STORE)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="Upgrade"):
        Store(tmp_path, Topics("d"))
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / STORE).write_bytes(b"not a database" * 99)
    with pytest.raises(InputError, match="Cannot open"):
        Store(tmp_path / "other", Topics("d"))
