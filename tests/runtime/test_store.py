import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from edge_runtime.delivery.store import STORE, Store
from edge_runtime.errors import InputError
from edge_runtime.messages import Outline, PlotEstimate, Result, Topics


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
    assert (second.revision, second.id) == (1, f"d/{store.series}/2")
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


@pytest.mark.parametrize("name", ["1/results.sqlite", "results-2.sqlite"])
def test_a_released_store_opens_whole_and_goes_on(tmp_path, name):
    shutil.copy(Path(__file__).parents[1] / "formats" / name, tmp_path / STORE)
    with closing(sqlite3.connect(tmp_path / STORE)) as db:
        before = db.execute("SELECT seq, payload FROM results").fetchall()
    with closing(Store(tmp_path, Topics("drone-1"))) as store:
        assert store.numbered(store.id, 1, 99) == before
        assert store.last_numbers() == {store.id: len(before)}
        old = Result.model_validate_json(before[0][1])
        (new,) = store.add([estimate("007", "x").model_copy(update={"model": old.model})])
        assert (new.id, new.survey) == (f"drone-1/{store.series}/1", old.survey)
        assert new.revision > 1
        assert store.statuses()[old.model, "007"] == "ok"


def fill_disk(store, full=True):
    """SQLite then fails as it does on a full disk."""
    store.db.rows(f"PRAGMA max_page_count = {1 if full else 1 << 30}")


def test_what_a_full_disk_refused_is_saved_later(store, tmp_path):
    store.add([estimate("a")])
    fill_disk(store)
    store.describe([Outline(plot_id=str(n), geometry={}) for n in range(999)])
    unsaved = store.add([estimate("a", "x"), *map(estimate, map(str, range(99)))])
    assert "full" in store.db.problem
    assert (unsaved[0].revision, store.statuses()["m", "a"]) == (2, "ok")
    store.delivered(sent := store.outgoing(0, 50))
    store.db.return_to_disk()
    assert store.db.problem
    fill_disk(store, False)
    store.db.return_to_disk()
    store.delivered(sent)  # A late answer from the broker removes nothing more.
    with closing(Store(tmp_path, Topics("d"))) as other:
        assert other.last_numbers() == {store.series: 101}
        assert (other.backlog(), other.survey().plots) == (102 - 50, 999)


def test_ids_that_a_power_cut_lost_are_never_used_again(store, tmp_path):
    fill_disk(store)
    estimates = [estimate(str(n)) for n in range(99)]
    lost = store.add(estimates)
    with closing(Store(tmp_path, Topics("d"))) as restarted:
        assert not {x.id for x in lost} & {x.id for x in restarted.add(estimates)}
