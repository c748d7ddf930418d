package kafka

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// The values of partitioner.
const (
	// Murmur2 places a key as the Java client does.
	Murmur2 = "murmur2"
	// CRC32 places a key as librdkafka does.
	CRC32 = "crc32"
)

// The values of timestamp.
const (
	// SendTime gives a record the time at which it is sent.
	SendTime = "sent"
	// SourceTime gives a record the time at which the source stored its message.
	SourceTime = "source"
)

// The values of target_auth.mechanism.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

const (
	defaultConcurrency = 2
	// defaultMaxMessage is the smallest default that brokers have had for message.max.bytes.
	defaultMaxMessage = 1_000_012
	leastMaxMessage   = 1 << 10
	mostMaxMessage    = 64 << 20
)

// Topics maps a collection, table, subject or subject pattern to a topic. The entry ">" takes all the rest.
type Topics = lanes.Names

// Retry and Batch are the blocks of those names.
type (
	Retry = lanes.Retry
	Batch = lanes.Batch
)

// Settings are a flow's keys for a Kafka target.
type Settings struct {
	lanes.Settings `yaml:",inline"`

	Topic Topics `yaml:"topic"`
	// Partitioner is [Murmur2] or [CRC32].
	Partitioner string `yaml:"partitioner"`
	// Timestamp is [SendTime] or [SourceTime].
	Timestamp string `yaml:"timestamp"`
	// Headers are added to every record.
	Headers map[string]string `yaml:"headers"`
	// Tombstones is true unless set: a deletion is then a record with a null value.
	Tombstones *bool `yaml:"tombstones"`
	// MaxMessageBytes is the topics' max.message.bytes.
	MaxMessageBytes config.Bytes `yaml:"max_message_bytes"`
	Batch           Batch        `yaml:"batch"`
	Auth            *Auth        `yaml:"target_auth"`
}

// Auth is a SASL login. The user and password default to the URL's.
type Auth struct {
	// Mechanism is [Plain], which is the default, [ScramSHA256] or [ScramSHA512].
	Mechanism string `yaml:"mechanism"`
	Username  string `yaml:"username"`
	Password  string `yaml:"password"`
}

// Connector describes the schemes kafka and kafka+tls to the configuration loader.
func Connector() config.Connector {
	return config.Connector{
		Schemes: []string{plainScheme, tlsScheme},
		Target:  func() config.Settings { return new(Settings) },
	}
}

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	s.Check(flow, defaultConcurrency, mistake)
	if len(s.Retry.Statuses) > 0 {
		mistake("retry.statuses", "lists HTTP statuses, which Kafka does not have")
	}
	s.Batch.Check(Batch{Messages: 8192, Bytes: 4 << 20}, mistake)
	s.Topic.Check("topic", legalTopic, mistake)
	s.Partitioner = strings.ToLower(cmp.Or(s.Partitioner, Murmur2))
	if s.Partitioner != Murmur2 && s.Partitioner != CRC32 {
		mistake("partitioner", "must be %s or %s", Murmur2, CRC32)
	}
	s.Timestamp = cmp.Or(s.Timestamp, SendTime)
	if s.Timestamp != SendTime && s.Timestamp != SourceTime {
		mistake("timestamp", "must be %s or %s", SendTime, SourceTime)
	}
	if s.Tombstones == nil {
		s.Tombstones = new(true)
	}
	s.MaxMessageBytes = cmp.Or(s.MaxMessageBytes, defaultMaxMessage)
	if s.MaxMessageBytes < leastMaxMessage || s.MaxMessageBytes > mostMaxMessage {
		mistake("max_message_bytes", "must be from %d KiB to %d MiB", leastMaxMessage>>10, mostMaxMessage>>20)
	}

	at, err := parseAddress(flow.TargetURL)
	if err != nil {
		mistake("target_url", "%v", err)
		return
	}
	if flow.InsistsOn(flow.TargetTLS) && !at.tls {
		mistake("target_tls", "has no effect unless target_url begins with kafka+tls://")
	}
	if s.Auth == nil && at.username == "" {
		return
	}
	switch login := s.login(at); {
	case login.Username == "":
		mistake("target_auth.username", "is required, here or in the URL")
	case at.username != "" && at.username != login.Username:
		mistake("target_auth.username", "differs from the user in the URL; give only one of them")
	case login.Password == "":
		mistake("target_auth.password", "is required, here or in the URL")
	case login.Mechanism != Plain && login.Mechanism != ScramSHA256 && login.Mechanism != ScramSHA512:
		mistake("target_auth.mechanism", "must be %s, %s or %s", Plain, ScramSHA256, ScramSHA512)
	}
}

// login completes target_auth from the URL. It has no user name if the flow does not log in.
func (s *Settings) login(at address) Auth {
	stated := cmp.Or(s.Auth, &Auth{})
	return Auth{
		Mechanism: strings.ToUpper(cmp.Or(stated.Mechanism, Plain)),
		Username:  cmp.Or(stated.Username, at.username),
		Password:  cmp.Or(stated.Password, at.password),
	}
}

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func legalTopic(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%q is not a topic name, which is 1 to 249 letters, digits, '.', '_' and '-'", name)
	}
	return nil
}
