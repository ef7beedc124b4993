"""Confluent's stock Avro serializer and deserializer, with nothing changed but their addresses.

Arguments: the bootstrap address, the registry's URL and the topic. Prints what each record's
producer was told, and then what a consumer reads.
"""

import json
import sys

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

bootstrap, url, topic = sys.argv[1:]
context = SerializationContext(topic, MessageField.VALUE)
producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})


def registry():
    return SchemaRegistryClient({"url": url})


def record(name, *fields):
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": fields})


def send(value):
    producer.produce(topic, value, on_delivery=lambda error, _: print(error.name() if error else "ok"))
    producer.flush()


name = {"name": "name", "type": "string"}
registry().register_schema("shop/money", Schema(record("Money", {"name": "cents", "type": "long"}), "AVRO"))
first = Schema(record("Order", name), "AVRO")
second = Schema(
    record("Order", name, {"name": "total", "type": "shop.Money"}),
    "AVRO",
    [SchemaReference("shop.Money", "shop/money", 1)],
)

good = AvroSerializer(registry(), first)({"name": "café"}, context)
send(good)
send(good[:-1])
send(AvroSerializer(registry(), second)({"name": "new", "total": {"cents": 5}}, context))
send(AvroSerializer(registry(), first, conf={"auto.register.schemas": False})({"name": "looked up"}, context))
latest = AvroSerializer(registry(), conf={"auto.register.schemas": False, "use.latest.version": True})
send(latest({"name": "latest", "total": {"cents": 7}}, context))

consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic, "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
deserialize = AvroDeserializer(registry())
for message in consumer.consume(4, timeout=60):
    print(json.dumps(deserialize(message.value(), context), ensure_ascii=False))
consumer.close()
