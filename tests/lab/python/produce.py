"""A librdkafka producer driven by lines on standard input. `producer.rs` describes them.

Arguments: the topic, then settings.
"""

import sys

from confluent_kafka import Consumer, KafkaException, Producer

topic = sys.argv[1]
settings = dict(setting.split("=", 1) for setting in sys.argv[2:])
producer = Producer(settings)
steps = {
    "init": producer.init_transactions,
    "begin": producer.begin_transaction,
    "commit": producer.commit_transaction,
    "abort": producer.abort_transaction,
}
results = []


def send(value):
    index = len(results)
    results.append("not delivered")

    def delivered(error, _):
        results[index] = f"{error.name()}: {error.str()}" if error else "ok"

    producer.produce(topic, value, partition=0, on_delivery=delivered)


for line in sys.stdin:
    command, *rest = line.split()
    if command == "send":
        send(bytes.fromhex(rest[0]))
    elif command == "flush":
        producer.flush()
        print("\n".join(results), flush=True)
        results.clear()
    elif command == "consume":
        group = {"bootstrap.servers": settings["bootstrap.servers"], "group.id": topic, "auto.offset.reset": "earliest"}
        consumer = Consumer(group)
        consumer.subscribe([topic])
        print("\n".join(message.value().hex() for message in consumer.consume(int(rest[0]))), flush=True)
        consumer.close()
    else:
        try:
            steps[command]()
            print("ok", flush=True)
        except KafkaException as error:
            print(error, flush=True)
