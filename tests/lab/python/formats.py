"""Confluent's stock serializers and deserializers for all three formats, each schema with a reference.

Arguments: the bootstrap address, the registry's URL, and cases of the form FORMAT:PLACE:TOPIC. Where
the place is `header`, the id is a GUID and the subject is named after the topic and the record.
For each case it prints what the producer is told of a good record and of a damaged copy, and what
a consumer reads.
"""

import json
import sys
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

bootstrap, url, *cases = sys.argv[1:]
ORDER = {"sku": "tea", "total": {"cents": 500}}


def registry():
    return SchemaRegistryClient({"url": url})


def with_reference(kind, schema, name, referenced):
    registry().register_schema(f"{kind}/money", Schema(json.dumps(referenced), kind))
    return Schema(json.dumps(schema), kind, [SchemaReference(name, f"{kind}/money", 1)])


def avro(conf):
    money = {"type": "record", "name": "shop.Money", "fields": [{"name": "cents", "type": "long"}]}
    fields = [{"name": "sku", "type": "string"}, {"name": "total", "type": "shop.Money"}]
    schema = with_reference("AVRO", {"type": "record", "name": "shop.Order", "fields": fields}, "shop.Money", money)
    return AvroSerializer(registry(), schema, conf=conf), ORDER, AvroDeserializer(registry())


def json_schema(conf):
    money = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    order = {"title": "Order", "properties": {"sku": {"type": "string"}, "total": {"$ref": "money.json"}}}
    schema = with_reference("JSON", order, "money.json", money)
    return JSONSerializer(schema, registry(), conf=conf), ORDER, JSONDeserializer(None, None, registry())


def protobuf(conf):
    """The message is nested, and declared after a map."""
    money = """name: "shop/money.proto" package: "shop" syntax: "proto3"
        message_type { name: "Money" field { name: "cents" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 } }"""
    file = text_format.Parse((Path(__file__).parent / "../serializers/order.txtpb").read_text(), FileDescriptorProto())
    file.dependency.append("shop/money.proto")
    total = 'name: "total" number: 2 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".shop.Money"'
    text_format.Parse(total, file.message_type[1].nested_type[1].field.add())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(money, FileDescriptorProto()))
    pool.Add(file)
    line = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order.Line"))
    deserialize = ProtobufDeserializer(line, None, registry())
    return (
        ProtobufSerializer(line, registry(), conf),
        line(**ORDER),
        lambda value, context: json_format.MessageToDict(deserialize(value, context)),
    )


def send(topic, value, headers):
    producer.produce(topic, value, headers=headers, on_delivery=lambda error, _: print(error.name() if error else "ok"))
    producer.flush()


producer = Producer({"bootstrap.servers": bootstrap})
consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": "formats", "enable.auto.commit": False})
in_header = {
    "schema.id.serializer": header_schema_id_serializer,
    "subject.name.strategy": topic_record_subject_name_strategy,
}
for case in cases:
    kind, place, topic = case.split(":")
    make = {"avro": avro, "json": json_schema, "protobuf": protobuf}[kind]
    serialize, order, deserialize = make(dict(in_header) if place == "header" else None)
    context = SerializationContext(topic, MessageField.VALUE, [])
    good = serialize(order, context)
    assert len(context.headers) == (place == "header")
    send(topic, good, context.headers)
    damaged = good.replace(b"500", b"5.5") if kind == "json" else good.replace(b"tea", b"te\xff")
    send(topic, damaged, context.headers)

    consumer.assign([TopicPartition(topic, 0, 0)])
    message = consumer.poll(60)
    assert message.value() == good
    read = deserialize(message.value(), SerializationContext(topic, MessageField.VALUE, message.headers()))
    print(json.dumps(read))
consumer.close()
