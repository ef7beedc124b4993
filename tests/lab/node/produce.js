// A KafkaJS client driven by lines on standard input. `producer.rs` describes them.
// Arguments: the topic, the bootstrap address, "gzip", and perhaps "idempotent".

const readline = require("node:readline");
const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const [topic, bootstrap, codec, idempotent] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [bootstrap], logLevel: logLevel.NOTHING });

async function consume(count) {
  const consumer = kafka.consumer({ groupId: topic });
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((done) => {
    consumer.run({
      eachMessage: async ({ message }) => {
        console.log(message.value.toString("hex"));
        if (--count === 0) done();
      },
    });
  });
}

async function main() {
  const producer = kafka.producer({ idempotent: Boolean(idempotent), createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  let messages = [];
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [command, argument] = line.split(" ");
    if (command === "send") {
      messages.push({ partition: 0, value: Buffer.from(argument, "hex") });
    } else if (command === "flush") {
      const sending = producer.send({ topic, messages, compression: CompressionTypes[codec.toUpperCase()] });
      const result = await sending.then(() => "ok", String);
      messages.forEach(() => console.log(result));
      messages = [];
    } else {
      await consume(Number(argument));
    }
  }
  process.exit();
}

main();
