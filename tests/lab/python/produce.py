"""A librdkafka producer driven by lines on standard input. `producer.rs` describes them.

Arguments: the topic, then settings.
"""

import sys

from confluent_kafka import KafkaException, Producer

topic = sys.argv[1]
producer = Producer(dict(setting.split("=", 1) for setting in sys.argv[2:]))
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
        results[index] = error.name() if error else "ok"

    producer.produce(topic, value, partition=0, on_delivery=delivered)


for line in sys.stdin:
    command, *rest = line.split()
    if command == "send":
        send(bytes.fromhex(rest[0]))
    elif command == "flush":
        producer.flush()
        print("\n".join(results), flush=True)
        results.clear()
    else:
        try:
            steps[command]()
            print("ok", flush=True)
        except KafkaException as error:
            print(error, flush=True)
