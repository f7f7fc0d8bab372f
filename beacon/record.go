package beacon

import (
	"context"
	"errors"
	"time"

	pb "google.golang.org/protobuf/proto"

	"github.com/fhsnode/fhsnode/internal/backoff"
	"github.com/fhsnode/fhsnode/internal/wake"
	"github.com/fhsnode/fhsnode/proto"
)

const (
	// RecordNamespace is the DHT namespace of Beacon records.
	RecordNamespace = "fhs"

	recordLife = 24 * time.Hour
	// Atlas keeps records only in memory.
	recordInterval = 30 * time.Minute
	recordTimeout  = 30 * time.Second
	recordRetry    = time.Second
)

// RecordKey is the DHT key of a provider's record.
func RecordKey(did proto.DID) string { return "/" + RecordNamespace + "/beacon/" + string(did) }

// OpenRecord decodes a DHT value and checks that it is current and belongs under key.
// Atlas stores anything, so nothing read from the DHT is used without this.
func OpenRecord(key string, value []byte, now time.Time) (*proto.DhtBeaconRecord, error) {
	record := &proto.DhtBeaconRecord{}
	if err := proto.Open(value, record); err != nil {
		return nil, proto.Errorf(proto.DHTRecordInvalid, "%s", proto.AsError(err).Message)
	}
	switch {
	case key != RecordKey(record.Signer()):
		return nil, proto.Errorf(proto.DHTRecordInvalid, "the record is another node's")
	case record.PublishedAt > now.Add(proto.MaxClockSkew).UnixMilli():
		return nil, proto.Errorf(proto.DHTRecordInvalid, "the record is dated in the future")
	case record.ExpiresAt <= now.UnixMilli():
		return nil, proto.Errorf(proto.DHTRecordInvalid, "the record has expired")
	}
	return record, nil
}

// RecordValidator lets only sound Beacon records into the DHT.
type RecordValidator struct{}

// Validate checks one record.
func (RecordValidator) Validate(key string, value []byte) error {
	_, err := OpenRecord(key, value, time.Now())
	return err
}

// Select chooses the latest sound record.
func (RecordValidator) Select(key string, values [][]byte) (int, error) {
	best, latest := -1, int64(0)
	for i, value := range values {
		if record, err := OpenRecord(key, value, time.Now()); err == nil && (best < 0 || record.PublishedAt > latest) {
			best, latest = i, record.PublishedAt
		}
	}
	if best < 0 {
		return 0, errors.New("no sound record")
	}
	return best, nil
}

// Recorder keeps a provider's record in the DHT.
type Recorder struct {
	source  Source
	put     func(context.Context, *proto.DhtBeaconRecord) error
	changed chan struct{}
	joined  chan struct{}
}

// NewRecorder returns a Recorder that hands its unsigned records to put.
func NewRecorder(source Source, put func(context.Context, *proto.DhtBeaconRecord) error) *Recorder {
	return &Recorder{source: source, put: put, changed: make(chan struct{}, 1), joined: make(chan struct{}, 1)}
}

// Changed says that the node's Profile or addresses may have changed.
func (r *Recorder) Changed() { wake.Signal(r.changed) }

// Joined says that the node has reached a peer that may not hold its record.
func (r *Recorder) Joined() { wake.Signal(r.joined) }

// Run publishes the record until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	var stored *proto.DhtBeaconRecord
	retries := backoff.Backoff{Min: recordRetry, Max: recordInterval}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
		case <-r.joined:
			stored = nil
			retries.Reset()
		case <-timer.C:
			stored = nil
		}
		profile := r.source.Profile()
		if profile == nil || !profile.ready() {
			continue
		}
		addrs := r.source.Addrs()
		record := &proto.DhtBeaconRecord{Did: string(r.source.DID()), Beacon: profile.beacon(r.source.DID(), addrs), Multiaddrs: addrs, FhsVersion: proto.Version}
		if pb.Equal(record, stored) {
			continue
		}
		if err := r.publish(ctx, pb.CloneOf(record)); err != nil {
			timer.Reset(retries.Next())
			continue
		}
		stored = record
		retries.Reset()
		timer.Reset(recordInterval)
	}
}

func (r *Recorder) publish(ctx context.Context, record *proto.DhtBeaconRecord) error {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	now := time.Now()
	record.PublishedAt, record.ExpiresAt = now.UnixMilli(), now.Add(recordLife).UnixMilli()
	return r.put(ctx, record)
}
