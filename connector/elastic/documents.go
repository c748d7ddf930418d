package elastic

import "github.com/streamreplicator/sr/connector"

var (
	_ connector.Documenter = (*Settings)(nil)
	_ connector.Router     = (*Settings)(nil)
)

// Destination implements [connector.Router].
func (s *Settings) Destination(m *connector.Message) (string, error) {
	return s.Index.Chooser("index").Choose(m)
}

// Documents implements [connector.Documenter].
func (s *Settings) Documents(from connector.Origin) connector.Documents {
	indices := s.Index.Chooser("index")
	documents := s.Keys(from, indices.Shares).Documents(indices)
	documents.Versioned = true
	return documents
}
