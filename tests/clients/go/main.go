// The stock Go client, driven by go_client.py: a JSON request on each line, and a reply to each.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

type request struct {
	Action       string
	Number       int
	On           int
	URL          string
	Topic        string
	Subscription string
	Type         string
	ID           [4]int64 // ledger, entry, partition, batch index
	Inclusive    bool
	Queue        int
	Grouped      bool
	Indexes      bool
	Millis       int64
	Message      int
	Definition   string
	Value        json.RawMessage
}

type seeker interface {
	Seek(pulsar.MessageID) error
	SeekByTime(time.Time) error
}

var subscriptionTypes = map[string]pulsar.SubscriptionType{
	"Exclusive":  pulsar.Exclusive,
	"Failover":   pulsar.Failover,
	"Shared":     pulsar.Shared,
	"Key_Shared": pulsar.KeyShared,
}

// Clients, readers, consumers and messages. A handle is an index.
var objects []any

func keep(object any, err error) (any, error) {
	objects = append(objects, object)
	return len(objects) - 1, err
}

func (r request) id() pulsar.MessageID {
	return pulsar.NewMessageID(r.ID[0], r.ID[1], int32(r.ID[3]), int32(r.ID[2]))
}

func (r request) messageID() pulsar.MessageID {
	return objects[r.Message].(pulsar.Message).ID()
}

func formatID(id pulsar.MessageID) [4]int64 {
	return [4]int64{id.LedgerID(), id.EntryID(), int64(id.PartitionIdx()), int64(id.BatchIdx())}
}

func receive(next func(context.Context) (pulsar.Message, error), millis int64) (any, error) {
	patience, cancel := context.WithTimeout(context.Background(), time.Duration(millis)*time.Millisecond)
	defer cancel()
	message, err := next(patience)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	handle, _ := keep(message, nil)
	return map[string]any{
		"handle":       handle,
		"id":           formatID(message.ID()),
		"value":        string(message.Payload()),
		"key":          message.Key(),
		"properties":   message.Properties(),
		"publish_time": message.PublishTime().UnixMilli(),
		"redeliveries": message.RedeliveryCount(),
	}, nil
}

func perform(r request) (any, error) {
	if r.Action == "connect" {
		return keep(pulsar.NewClient(pulsar.ClientOptions{URL: r.URL}))
	}
	on := objects[r.On]
	switch r.Action {
	case "reader":
		return keep(on.(pulsar.Client).CreateReader(pulsar.ReaderOptions{
			Topic:                   r.Topic,
			StartMessageID:          r.id(),
			StartMessageIDInclusive: r.Inclusive,
			ReceiverQueueSize:       r.Queue,
		}))
	case "subscribe":
		position := pulsar.SubscriptionPositionLatest
		if r.ID[0] < 0 {
			position = pulsar.SubscriptionPositionEarliest
		}
		return keep(on.(pulsar.Client).Subscribe(pulsar.ConsumerOptions{
			Topic:                          r.Topic,
			SubscriptionName:               r.Subscription,
			Type:                           subscriptionTypes[r.Type],
			SubscriptionInitialPosition:    position,
			StartMessageIDInclusive:        r.Inclusive,
			ReceiverQueueSize:              r.Queue,
			AckWithResponse:                !r.Grouped,
			EnableBatchIndexAcknowledgment: r.Indexes,
			NackRedeliveryDelay:            100 * time.Millisecond,
		}))
	case "round_trip":
		return roundTrip(on.(pulsar.Client), r)
	case "has_next":
		return on.(pulsar.Reader).HasNext(), nil
	case "last_id":
		id, err := on.(pulsar.Reader).GetLastMessageID()
		if err != nil {
			return nil, err
		}
		return formatID(id), nil
	case "next":
		return receive(on.(pulsar.Reader).Next, r.Millis)
	case "receive":
		return receive(on.(pulsar.Consumer).Receive, r.Millis)
	case "seek":
		return nil, on.(seeker).Seek(r.id())
	case "seek_time":
		return nil, on.(seeker).SeekByTime(time.UnixMilli(r.Millis))
	case "ack":
		return nil, on.(pulsar.Consumer).AckID(r.messageID())
	case "ack_through":
		return nil, on.(pulsar.Consumer).AckIDCumulative(r.messageID())
	case "nack":
		on.(pulsar.Consumer).NackID(r.messageID())
		return nil, nil
	case "close":
		on.(interface{ Close() }).Close()
		return nil, nil
	}
	return nil, fmt.Errorf("unknown action %q", r.Action)
}

func main() {
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for requests.More() {
		var r request
		if err := requests.Decode(&r); err != nil {
			panic(err)
		}
		result, err := perform(r)
		reply := map[string]any{"number": r.Number, "result": result}
		if err != nil {
			reply["error"] = err.Error()
		}
		if err := replies.Encode(reply); err != nil {
			panic(err)
		}
	}
}
