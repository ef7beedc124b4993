"""A kafka-python client driven by lines on standard input. `producer.rs` describes them.

Arguments: the topic, then settings.
"""

import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError

topic = sys.argv[1]
settings = dict(setting.split("=", 1) for setting in sys.argv[2:])
if "api_version" in settings:
    settings["api_version"] = tuple(map(int, settings["api_version"].split(".")))
if "enable_idempotence" in settings:
    settings["enable_idempotence"] = settings["enable_idempotence"] == "true"
codec = settings.pop("codec", "none")
producer = KafkaProducer(compression_type=None if codec == "none" else codec, linger_ms=100, **settings)
sent = []


def attempt(action, *args, **keywords):
    try:
        return action(*args, **keywords)
    except KafkaError as error:
        return error


for line in sys.stdin:
    command, *rest = line.split()
    if command == "send":
        sent.append(attempt(producer.send, topic, bytes.fromhex(rest[0]), partition=0))
    elif command == "flush":
        for future in sent:
            result = future if isinstance(future, KafkaError) else attempt(future.get, timeout=60)
            print(repr(result) if isinstance(result, KafkaError) else "ok", flush=True)
        sent.clear()
    else:
        consumer = KafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **settings)
        for message in itertools.islice(consumer, int(rest[0])):
            print(message.value.hex(), flush=True)
        consumer.close()
