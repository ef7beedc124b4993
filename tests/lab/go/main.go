// Go's three clients, driven by lines on standard input. producer.rs describes them.
//
// Arguments: the library, the topic, the bootstrap address and the codec.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

type client struct {
	// send returns an error or nil for each value.
	send func(values [][]byte) []error
	// consume joins a group, and passes on values for as long as the program runs.
	consume func(values chan<- []byte)
}

var (
	topic, bootstrap, codec = os.Args[2], os.Args[3], os.Args[4]
	background              = context.Background()
)

func main() {
	client := map[string]func() client{
		"franz-go":          func() client { return franzGo() },
		"franz-go-plain":    func() client { return franzGo(kgo.DisableIdempotentWrite()) },
		"sarama":            func() client { return saramaClient(false) },
		"sarama-idempotent": func() client { return saramaClient(true) },
		"kafka-go":          func() client { return kafkaGo(kafkago.RequireNone) },
		"kafka-go-acks-all": func() client { return kafkaGo(kafkago.RequireAll) },
	}[os.Args[1]]()
	var queued [][]byte
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch command, argument, _ := strings.Cut(input.Text(), " "); command {
		case "send":
			queued = append(queued, must(hex.DecodeString(argument)))
		case "flush":
			for _, err := range client.send(queued) {
				if err == nil {
					fmt.Println("ok")
				} else {
					fmt.Println(err)
				}
			}
			queued = nil
		case "consume":
			values := make(chan []byte)
			go client.consume(values)
			for range must(strconv.Atoi(argument)) {
				fmt.Printf("%x\n", <-values)
			}
		}
	}
}

func franzGo(options ...kgo.Opt) client {
	codecs := map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
	producer := must(kgo.NewClient(append(options, kgo.SeedBrokers(bootstrap), kgo.ProducerBatchCompression(codecs[codec]))...))
	send := func(values [][]byte) (errs []error) {
		var records []*kgo.Record
		for _, value := range values {
			records = append(records, &kgo.Record{Topic: topic, Value: value})
		}
		for _, result := range producer.ProduceSync(background, records...) {
			errs = append(errs, result.Err)
		}
		return errs
	}
	consume := func(values chan<- []byte) {
		consumer := must(kgo.NewClient(kgo.SeedBrokers(bootstrap), kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic)))
		for {
			consumer.PollFetches(background).EachRecord(func(record *kgo.Record) { values <- record.Value })
		}
	}
	return client{send, consume}
}

func saramaClient(idempotent bool) client {
	config := sarama.NewConfig()
	if idempotent {
		config.Producer.Idempotent, config.Producer.RequiredAcks, config.Net.MaxOpenRequests = true, sarama.WaitForAll, 1
	}
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := must(sarama.NewSyncProducer([]string{bootstrap}, config))
	send := func(values [][]byte) []error {
		var messages []*sarama.ProducerMessage
		for index, value := range values {
			messages = append(messages, &sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(value), Metadata: index})
		}
		errs := make([]error, len(values))
		failures, _ := errors.AsType[sarama.ProducerErrors](producer.SendMessages(messages))
		for _, failure := range failures {
			errs[failure.Msg.Metadata.(int)] = failure.Err
		}
		return errs
	}
	consume := func(values chan<- []byte) {
		group := must(sarama.NewConsumerGroup([]string{bootstrap}, topic, config))
		check(group.Consume(background, []string{topic}, saramaMember(values)))
	}
	return client{send, consume}
}

type saramaMember chan<- []byte

func (saramaMember) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaMember) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (values saramaMember) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		values <- message.Value
	}
	return nil
}

func kafkaGo(acks kafkago.RequiredAcks) client {
	writer := &kafkago.Writer{Addr: kafkago.TCP(bootstrap), Topic: topic, RequiredAcks: acks, BatchTimeout: 10 * time.Millisecond}
	check(writer.Compression.UnmarshalText([]byte(codec)))
	send := func(values [][]byte) []error {
		var messages []kafkago.Message
		for _, value := range values {
			messages = append(messages, kafkago.Message{Value: value})
		}
		err := writer.WriteMessages(background, messages...)
		if errs, ok := errors.AsType[kafkago.WriteErrors](err); ok {
			return errs
		}
		check(err)
		return make([]error, len(values))
	}
	consume := func(values chan<- []byte) {
		reader := kafkago.NewReader(kafkago.ReaderConfig{
			Brokers: []string{bootstrap}, Topic: topic, GroupID: topic, JoinGroupBackoff: 100 * time.Millisecond,
		})
		for {
			values <- must(reader.FetchMessage(background)).Value
		}
	}
	return client{send, consume}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
