"""Sends a few orders a second with Confluent's Avro serializer, and every tenth as bare JSON."""

import itertools
import json
import os
import time

from confluent_kafka import KafkaError, Message, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

TOPIC = "orders"
SCHEMA = {
    "type": "record",
    "name": "shop.Order",
    "fields": [{"name": "id", "type": "long"}, {"name": "sku", "type": "string"}],
}


def report(error: KafkaError | None, message: Message) -> None:
    print(f"refused: {error.str()}" if error else f"written at offset {message.offset()}")


def main() -> None:
    login = os.environ["REGISTRY_LOGIN"]
    registry = SchemaRegistryClient({"url": os.environ["REGISTRY_URL"], "basic.auth.user.info": login})
    serialize = AvroSerializer(registry, json.dumps(SCHEMA))
    context = SerializationContext(TOPIC, MessageField.VALUE)
    producer = Producer({"bootstrap.servers": os.environ["BOOTSTRAP"], "client.id": "sample-producer"})
    for number in itertools.count(1):
        order = {"id": number, "sku": "tea"}
        value = serialize(order, context) if number % 10 else json.dumps(order).encode()
        producer.produce(TOPIC, value, on_delivery=report)
        producer.flush()
        time.sleep(0.2)


if __name__ == "__main__":
    main()
