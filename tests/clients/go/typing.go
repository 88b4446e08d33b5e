// Writes and reads values with the client's own schemas. Values travel as JSON.
package main

import (
	"context"
	"encoding/json"
	"reflect"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

type audit struct {
	CreatedBy string `json:"created_by"`
}

// A struct as an application has it. Its schema is written by hand, and so may say otherwise.
type order struct {
	audit
	ID       int64           `json:"id"`
	Customer string          `json:"buyer"`
	Note     string          `json:"note,omitempty"`
	Total    int64           `json:"total,string"`
	Paid     bool            `json:"paid,string"`
	Serial   uint64          `json:"serial"`
	At       time.Time       `json:"at"`
	Wait     time.Duration   `json:"wait"`
	Blob     []byte          `json:"blob"`
	Details  json.RawMessage `json:"details"`
	Body     json.RawMessage `json:"body"`
	Labels   map[string]any  `json:"labels"`
	Untagged float64
}

func (r request) schema() (pulsar.Schema, reflect.Type) {
	switch r.Type {
	case "INT16":
		return pulsar.NewInt16Schema(nil), reflect.TypeFor[int16]()
	case "INT32":
		return pulsar.NewInt32Schema(nil), reflect.TypeFor[int32]()
	case "INT64":
		return pulsar.NewInt64Schema(nil), reflect.TypeFor[int64]()
	case "FLOAT":
		return pulsar.NewFloatSchema(nil), reflect.TypeFor[float32]()
	case "DOUBLE":
		return pulsar.NewDoubleSchema(nil), reflect.TypeFor[float64]()
	}
	return pulsar.NewJSONSchema(r.Definition, nil), reflect.TypeFor[order]()
}

// Sends the value, and gives it as a reader with the same schema gets it back.
func roundTrip(client pulsar.Client, r request) (any, error) {
	schema, kind := r.schema()
	sent, received := reflect.New(kind), reflect.New(kind).Interface()
	if err := json.Unmarshal(r.Value, sent.Interface()); err != nil {
		return nil, err
	}
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: r.Topic, Schema: schema})
	if err != nil {
		return nil, err
	}
	defer producer.Close()
	reader, err := client.CreateReader(pulsar.ReaderOptions{
		Topic: r.Topic, Schema: schema, StartMessageID: pulsar.EarliestMessageID(),
	})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	patience, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if _, err := producer.Send(patience, &pulsar.ProducerMessage{Value: sent.Elem().Interface()}); err != nil {
		return nil, err
	}
	message, err := reader.Next(patience)
	if err != nil {
		return nil, err
	}
	return received, message.GetSchemaValue(received)
}
