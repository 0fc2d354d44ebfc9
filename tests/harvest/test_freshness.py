"""The consumer's rules, on made-up clocks that have nothing in common."""

import json
import random

import pytest

from edge_runtime.harvest.freshness import MAX_CONSUMERS, AdviceKeeper, Echoes
from edge_runtime.harvest.messages import FeedRate, Heartbeat

SERVICE_AHEAD_S = 86_400.37


class Sender:
    def __init__(self, run="a"):
        self.echoes, self.seq, self.run = Echoes(), 0, run

    def hear(self, payload, now_s):
        self.echoes.hear(Heartbeat.model_validate_json(payload), self._ns(now_s))

    def _ns(self, now_s):
        return round((now_s + SERVICE_AHEAD_S) * 1e9)

    def advise(self, now_s, **fields):
        self.seq += 1
        fields = {"status": "ok", "advised_speed_m_s": 1.2, "target_kg_s": 18} | fields
        echo = self.echoes.at(self._ns(now_s))
        return FeedRate(run=self.run, seq=self.seq, echo=echo, **fields).payload()


@pytest.fixture
def pair():
    keeper, sender = AdviceKeeper(), Sender()
    sender.hear(keeper.heartbeat(10.0), 10.002)
    return keeper, sender


def test_age_counts_from_when_advice_was_made_not_from_its_receipt(pair):
    keeper, sender = pair
    assert keeper.current(10.0).status == "no_advice"
    assert keeper.receive(sender.advise(10.05), 10.35)
    assert keeper.current(10.35).age_s == pytest.approx(0.302, abs=0.001)
    assert keeper.current(10.44).speed_m_s == 1.2
    late = keeper.current(10.45)
    assert (late.speed_m_s, late.status, late.message) == (None, "expired", None)


def test_a_heartbeat_that_was_held_up_makes_no_advice_look_young():
    keeper, sender = AdviceKeeper(), Sender()
    sender.hear(keeper.heartbeat(10.0), 11.0)
    assert not keeper.receive(sender.advise(11.01), 11.02)


def test_no_message_can_claim_to_last_past_half_a_second(pair):
    keeper, sender = pair
    assert keeper.receive(sender.advise(10.002, valid_ms=60_000), 10.01)
    assert keeper.current(10.5).speed_m_s is None


def test_a_withdrawal_replaces_advice_at_once(pair):
    keeper, sender = pair
    keeper.receive(sender.advise(10.01), 10.02)
    keeper.receive(sender.advise(10.03, status="reason_of_a_later_release"), 10.04)
    now = keeper.current(10.04)
    assert (now.speed_m_s, now.status) == (None, "reason_of_a_later_release")


def test_an_earlier_message_never_displaces_a_later_one(pair):
    keeper, sender = pair
    first = sender.advise(10.01)
    assert keeper.receive(sender.advise(10.02, status="header_up"), 10.03)
    assert not keeper.receive(first, 10.04)
    assert keeper.current(10.04).status == "header_up"


def test_a_restarted_service_is_followed_and_a_restarted_consumer_starts_clean(pair):
    keeper, sender = pair
    sender.seq = 5000
    old = sender.advise(10.01)
    assert keeper.receive(old, 10.02)
    again = Sender(run="b")
    again.hear(keeper.heartbeat(10.1), 10.1)
    assert keeper.receive(again.advise(10.11), 10.12)
    newcomer = AdviceKeeper()
    newcomer.heartbeat(10.0)
    assert not newcomer.receive(old, 10.02)


@pytest.mark.parametrize("speed", [0, -1, "NaN", "Infinity", "fast"])
def test_a_nonsensical_speed_is_not_taken(pair, speed):
    keeper, sender = pair
    body = json.loads(sender.advise(10.01)) | {"advised_speed_m_s": speed}
    assert not keeper.receive(json.dumps(body).encode(), 10.02)
    assert not keeper.receive(b"\xff{", 10.02)
    assert keeper.refused == 2


def test_a_flood_of_names_displaces_no_consumer(pair):
    keeper, sender = pair
    for _ in range(100):
        sender.hear(AdviceKeeper().heartbeat(0), 10.01)
    payload = sender.advise(10.02)
    assert len(json.loads(payload)["echo"]) == MAX_CONSUMERS
    assert keeper.receive(payload, 10.03)


@pytest.mark.parametrize("seed", range(5))
def test_with_any_delays_the_stated_age_is_never_below_the_true_one(seed):
    rng, keeper, sender = random.Random(seed), AdviceKeeper(), Sender()
    up, down, made_s, acted = [], [], {}, 0
    stalled_until = {"up": 0, "down": 0}
    for step in range(3000):
        now_s = step * 0.01
        for way in stalled_until:
            if rng.random() < 0.003:
                stalled_until[way] = now_s + rng.uniform(0.05, 2)
        if step % 5 == 0:
            up.append(keeper.heartbeat(now_s))
        while up and now_s > stalled_until["up"] and rng.random() < 0.8:
            sender.hear(up.pop(0), now_s)
        if step % 8 == 0:
            down.append(sender.advise(now_s))
            made_s[sender.seq] = now_s
        while down and now_s > stalled_until["down"] and rng.random() < 0.8:
            keeper.receive(down.pop(0), now_s)
        if message := (now := keeper.current(now_s)).message:
            acted += 1
            assert now_s - made_s[message.seq] - 1e-6 <= now.age_s < 0.4
    assert 500 < acted < 3000
    assert keeper.refused
