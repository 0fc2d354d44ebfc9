"""JSON Schemas of the messages, from the classes that write and read them."""

import json

from pydantic import BaseModel

from edge_runtime.delivery.backfill import Answer, Backfill, Resend
from edge_runtime.harvest.messages import FeedRate, Heartbeat, MachineState
from edge_runtime.messages import Result, Status, Survey, Track

MESSAGES: dict[str, type[BaseModel]] = {
    "result": Result,
    "survey": Survey,
    "status": Status,
    "track": Track,
    "resend": Resend,
    "backfill": Backfill,
    "answer": Answer,
    "feed_rate": FeedRate,
    "heartbeat": Heartbeat,
    "machine": MachineState,
}


def schema_files() -> dict[str, str]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.json": json.dumps(dialect | message.model_json_schema(), indent=1) + "\n"
        for name, message in MESSAGES.items()
    }
